"""The GPU's settings on a CPU: bf16, packed sequences, gradient checkpointing, dynamic batches and two ranks.

`tests.gpu` also takes each recipe's step on a GPU.
"""

import functools
import importlib.util
import json
import os

import pytest
from omegaconf import OmegaConf

from benchmarks import testbed
from benchmarks.tiny_model import save_tiny_model
from tests.e2e import twin, unlike
from tests.e2e.runs import DEVICE_VARIABLE, GAMES, RECIPES, finish, launch, probed, start, steps, tensors
from tests.release import stored
from tests.support import open_config
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.plain import flatten

pytestmark = [pytest.mark.e2e, pytest.mark.twin]

FAMILIES = {
    "agon": ("agon", "grpo", "shapley", "cofi", "at_grpo", "distill", "r_zero"),
    "scope": ("scope",),
    "kuhn": GAMES,
}
"""The recipe that verl is started with, and the beginnings of the names of all that share its model and its start."""
ON_A_GPU = os.environ.get(DEVICE_VARIABLE) == "cuda"
HARDWARE = ["hardware=gpu", "trainer.n_gpus_per_node=1"] if ON_A_GPU else ["hardware=twin"]
BEST_SAMPLER = "vllm" if importlib.util.find_spec("vllm") else "embedded"
SAMPLERS = dict.fromkeys(FAMILIES, "embedded") | {"agon": os.environ.get("TWIN_SAMPLER", BEST_SAMPLER)}
"""Both run in bf16. Two vLLM servers double the time that a start takes, so at most one start has them."""
BF16_GAP = 0.5
"""The most that the sampler's and the trainer's log-probs may differ by, with what top-p adds."""


def leader_of(recipe):
    (leader,) = [leader for leader, names in FAMILIES.items() if recipe.startswith(names)]
    return leader


def held_by_workers(run):
    """The settings that a start fixes. Each update brings its own rate and KL term."""
    config = OmegaConf.to_container(OmegaConf.load(run / "config.yaml"))
    held = flatten({part: config["actor_rollout_ref"][part] for part in ("model", "actor")})
    return {key: value for key, value in held.items() if not ("optim.lr" in key or "kl_loss" in key)}


@pytest.fixture(scope="module")
def run_of(tiny, problems, tmp_path_factory):
    home = tmp_path_factory.mktemp("twin")
    roomy = save_tiny_model(home / "roomy", positions=4096, initializer_range=0.15)

    @functools.cache
    def facts():
        """Teaching the model its formats takes minutes, and the stored runs have one."""
        return stored.unpack("0.1.0", home / "stored") / "scope" / testbed.FOLDER

    def overrides(recipe):
        if recipe in GAMES:
            own = twin.on_game(recipe, roomy)
        elif recipe.startswith("scope"):
            own = twin.on_facts(recipe, facts())
        else:
            own = twin.on_problems(recipe, tiny, problems, home)
        return [*own, *HARDWARE, f"actor_rollout_ref.rollout.name={SAMPLERS[leader_of(recipe)]}"]

    @functools.cache
    def train(leader):
        others = [recipe for recipe in RECIPES if leader_of(recipe) == leader != recipe]
        for recipe in others:
            open_config(compose([*overrides(recipe), f"trainer.default_local_dir={home / recipe / 'run'}"]))
        trainer, env = probed("relay", RELAY=os.pathsep.join(str(home / recipe / "run") for recipe in others))
        # vLLM would spend minutes on compiling C++ for its sampling step.
        process = launch(home / leader, *overrides(leader), trainer, env={**env, "TORCHDYNAMO_DISABLE": "1"})
        return finish(process, home / leader, check=False, timeout=1800)

    def run_of(recipe):
        done, log = train(leader_of(recipe)), home / leader_of(recipe) / "run/verl.log"
        assert done.returncode == 0, done.stdout + done.stderr + (log.read_text()[-6000:] if log.exists() else "")
        return home / recipe / "run", done.stdout

    return run_of


@pytest.mark.parametrize("leader", FAMILIES)
def test_the_workers_have_the_gpus_layout_and_the_run_says_so(run_of, leader):
    run, printed = run_of(leader)
    assert json.loads((run / "layout.json").read_text()) == {
        "attention": "packed_sdpa",
        "packed": True,
        "checkpointing": True,
        "compute": "torch.bfloat16",
        "dynamic": True,
        "ranks": 2,
    }
    assert f"{SAMPLERS[leader]} sampler" in printed and "bf16 on 2 ranks, packed sequences on SDPA" in printed


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_takes_a_step_with_its_papers_loss(run_of, recipe):
    run, _ = run_of(recipe)
    assert held_by_workers(run) == held_by_workers(run_of(leader_of(recipe))[0])
    rows = steps(run)
    updates = json.loads((run / f"global_step_{len(rows)}/manifest.json").read_text())["updates"]
    assert set(updates.values()) == {1}
    for policy in updates:
        (row,) = [row for row in rows if row[f"policy/{policy}/updated"]]
        assert 0 < row[f"policy/{policy}/grad_norm"] < 1e3
        assert row[f"policy/{policy}/logprob_gap"] < BF16_GAP
        assert (f"policy/{policy}/kl_loss" in row) == recipe.startswith(("shapley", "cofi", "scope", "r_zero"))
        assert {str(tensor.dtype) for tensor in tensors(run, len(rows), policy).values()} == {"torch.float32"}


def test_two_models_each_learn_their_own_target_one_of_them_with_all_weights(tiny, tmp_path):
    options = ["hardware=twin", "actor_rollout_ref.rollout.name=embedded", "actor_rollout_ref.actor.use_kl_loss=true"]
    done = start(tmp_path, *unlike.overrides(tiny, tmp_path), *options)
    assert done.stdout.count("bf16 on 2 ranks, packed sequences on SDPA") == 2
    unlike.check_learning(tmp_path / "run", gap=BF16_GAP)


def test_verls_throughput_metrics_are_logged(run_of):
    (row,) = steps(run_of("agon")[0])
    answers = row["count/episodes"] * row["train/tokens"]
    assert row["timing_per_token_ms/gen"] == pytest.approx(1000 * row["timing_s/gen"] / answers)
    assert row["perf/throughput"] == pytest.approx(row["perf/total_num_tokens"] / row["timing_s/step"] / 2)
    assert row["perf/total_num_tokens"] > answers
