"""What we rely on in verl beyond its public interface. When a new verl fails here, the test's name says what moved."""

import ast
import inspect
import pkgutil

import pytest

from tests.e2e.runs import ROOT
from tests.verl_config import leaves, plain, verls_keys

TRAINER = "verl.trainer.ppo.v1:PPOTrainerSync"
ENGINE = "verl.workers.engine.fsdp:FSDPEngineWithLMHead"
REPLICA = "verl.workers.rollout.replica:RolloutReplica"

METHODS = {
    f"{TRAINER}._init_dataloader": "",
    f"{TRAINER}._init_resource_pool_mgr": "",
    f"{TRAINER}._load_checkpoint": "",
    f"{TRAINER}._setup": "",
    f"{TRAINER}._start_profiling": "",
    f"{TRAINER}._step_once": "metrics timing_raw sample_batch_size",
    f"{TRAINER}._stop_profiling": "",
    f"{TRAINER}._stop_rollout_profiling": "",
    f"{ENGINE}._build_module": "",
    f"{ENGINE}._gradient_sync_context": "is_last_micro_batch",
    "ray._raylet:setproctitle": "title",
    "ray._private.authentication.authentication_token_setup:ensure_token_if_auth_enabled": "",
    "ray._private.state:available_resources_per_node": "",
}
"""Each with the parameters that must be given."""

CALLERS = {
    f"{TRAINER}._setup": [
        "self._init_dataloader()",
        "self._init_resource_pool_mgr()",
        "self.resource_pool_manager.create_resource_pool()",
        '"_enable_hybrid_replicas"',
        "self._load_checkpoint()",
    ],
    f"{TRAINER}._stop_profiling": ["self.curr_step_profile", "self.prev_step_profile"],
    f"{ENGINE}._build_model_optimizer": ["self._build_module()"],
    f"{ENGINE}._build_fsdp_module": ["self._autocast_dtype ="],
    "ray._private.services:get_node_ip_address": ["ray_constants.ENABLE_RAY_CLUSTER"],
    f"{REPLICA}.server_handle.fget": ["self._server_handle"],
    f"{REPLICA}.server_address.fget": ["self._server_address"],
}
"""An override does nothing unless verl still calls it, and an attribute nothing unless verl still reads it."""

VLLM_SERVER = "workers/rollout/vllm_rollout/vllm_async_server.py"
"""Read as text, because importing it needs vLLM."""


def find(name):
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError) as error:
        pytest.fail(f"{name} has moved: {error}")


@pytest.mark.parametrize("name", METHODS)
def test_a_private_method_is_still_there(name):
    parameters = inspect.signature(find(name)).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.name != "self"]
    assert needed == METHODS[name].split(), f"{name} has other parameters"


@pytest.mark.parametrize(("caller", "use"), [(caller, use) for caller, uses in CALLERS.items() for use in uses])
def test_verl_still_uses_what_we_override(caller, use):
    assert use in inspect.getsource(find(caller)), f"{caller} no longer has {use}"


def test_the_vllm_server_still_asks_for_its_worker_extension():
    source = (ROOT / find("verl").__path__[0] / VLLM_SERVER).read_text()
    assert "def _get_worker_extension_cls(self)" in source and "self._get_worker_extension_cls()" in source
    assert "level=self._resolve_sleep_level()" in source and "{self.name_suffix}" in source


def test_the_private_methods_that_we_use_are_those_listed_here():
    trees = [
        ast.parse(path.read_text()) for folder in ("plugins", "benchmarks") for path in ROOT.glob(f"{folder}/**/*.py")
    ]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    ours = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    ours |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    private = {name for name in ours if name.startswith("_") and not name.startswith("__")}
    used = {f"{kind}.{name}" for kind in (TRAINER, ENGINE, REPLICA) for name in private if hasattr(find(kind), name)}
    assert used == {name for name in METHODS if name.startswith("verl.")}


@pytest.mark.parametrize("hardware", sorted(path.stem for path in ROOT.glob("configs/hardware/*.yaml")))
def test_every_key_that_our_configs_set_is_still_verls(hardware):
    """Hydra would add a key that verl has renamed, and verl would never read it."""
    recipes = ("agon", "scope", "shapley", "cofi_routing")
    configs = [plain(f"+recipe={r}", f"hardware={hardware}", f"scale={s}") for r in recipes for s in ("demo", "paper")]
    ours = {key for config in configs for key in leaves(config) if not key.startswith("arena.")} - verls_keys()
    # These are handed on as they are: to transformers, to vLLM and to Ray.
    free = tuple(f"{key}." for key in verls_keys() if key.endswith(("override_config", "mixed_precision", ".vllm")))
    assert {key for key in ours if not key.startswith((*free, "ray_kwargs.ray_init."))} == set()
