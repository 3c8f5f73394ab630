"""No run waits in silence for Ray."""

import pytest

from verl_arena import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.plugins import resources
from verl_arena.plugins.launch.hardware import configure_backends, listing_logical_gpus
from verl_arena.plugins.resources import Needs, Pool, wait_until_none

TWO_BY_EIGHT = Needs([Pool(nodes=2, gpus_a_node=8)], queue_cpus=2)


def ray_init(*overrides):
    config = compose(["+recipe=agon", "hardware=gpu", *overrides])
    configure_backends(config, settings_of(config))
    return config.ray_kwargs.ray_init


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def test_we_count_the_cpus_that_verl_reserves():
    from verl.single_controller.ray.base import ResourcePoolManager

    assert ResourcePoolManager.max_colocate_count == resources.CPUS_A_RANK


@pytest.mark.parametrize(("gpus", "units", "reserved"), [(1, 1, 5), (8, 1, 26), (8, 8, 33)])
def test_a_gpu_machine_with_few_cores_gives_ray_the_cpus_that_the_run_reserves(gpus, units, reserved):
    options = [
        f"trainer.n_gpus_per_node={gpus}",
        f"transfer_queue.backend.SimpleStorage.num_data_storage_units={units}",
    ]
    init = ray_init(*options)
    assert init.num_cpus >= reserved and init.address == "local" and "num_gpus" not in init
    assert ray_init(*options, f"ray_kwargs.ray_init.num_cpus={reserved}").num_cpus == reserved
    with pytest.raises(
        ArenaError, match=f"num_cpus={reserved - 1} would leave the run waiting: it reserves {reserved}"
    ):
        ray_init(*options, f"ray_kwargs.ray_init.num_cpus={reserved - 1}")


def test_several_nodes_join_a_cluster_and_never_start_a_ray_of_their_own():
    init = ray_init("trainer.n_gpus_per_node=8", "trainer.nnodes=2")
    assert (init.address, init.num_cpus) == ("auto", None)


def test_the_variable_for_amd_that_slurm_sets_does_not_reach_verls_workers(monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,1")
    assert ray_init("trainer.n_gpus_per_node=2").runtime_env.env_vars.ROCR_VISIBLE_DEVICES == ""


@pytest.mark.parametrize(("hidden", "listed"), [("", "1000,1001"), ("3", "3,1000,1001"), (None, None)])
def test_ray_counts_the_ranks_of_a_cpu_run_and_hidden_gpus_stay_hidden(monkeypatch, hidden, listed):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if hidden is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    config = compose(["+recipe=agon", "hardware=cpu", "trainer.n_gpus_per_node=2"])
    configure_backends(config, settings_of(config))
    assert listing_logical_gpus(config).get("CUDA_VISIBLE_DEVICES") == listed


def test_what_a_cluster_lacks_is_named():
    assert TWO_BY_EIGHT.lacking_in_all({"GPU": 16, "CPU": 50}) is None
    assert "needs 16 GPUs and 50 CPUs" in TWO_BY_EIGHT.lacking_in_all({"GPU": 16, "CPU": 49})
    assert "has 0 GPUs and 64 CPUs free" in TWO_BY_EIGHT.lacking_in_all({"CPU": 64})


@pytest.mark.parametrize(
    ("nodes", "enough"),
    [
        ([(8, 24), (8, 24)], True),
        ([(16, 48)], True),
        ([(8, 23), (8, 100)], False),
        ([(4, 50)] * 4, False),
        ([], False),
    ],
)
def test_the_ranks_of_a_node_must_fit_on_one_node(nodes, enough):
    lack = TWO_BY_EIGHT.pools[0].lacking_by_node([{"GPU": gpus, "CPU": cpus} for gpus, cpus in nodes])
    assert lack is None if enough else "8 GPUs and 24 CPUs on each of 2 nodes" in lack


def test_a_wait_says_each_new_lack_once_and_ends_at_its_timeout(monkeypatch):
    monkeypatch.setattr(resources, "_POLL_SECONDS", 0)
    said, lacks = [], iter(["two nodes", "two nodes", "one node", None])
    wait_until_none(lambda: next(lacks), 60, said.append)
    assert said == ["waiting for Ray: two nodes", "waiting for Ray: one node"]
    with pytest.raises(ArenaError, match="arena.resource_timeout=0 s, one node"):
        wait_until_none(lambda: "one node", 0, said.append)
