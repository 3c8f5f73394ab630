"""What surrounds one start of verl, for a single run and for a study alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from omegaconf import DictConfig

from verl_arena.plugins.launch.hardware import cluster_address, listing_logical_gpus
from verl_arena.plugins.launch.loopback import on_this_machine
from verl_arena.plugins.launch.variables import take_sealed_variables
from verl_arena.plugins.resources import Needs, wait_for_cluster
from verl_arena.plugins.stopping import stop_on_signals
from verl_arena.settings.run import Settings
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.variables import with_variables


@contextmanager
def ray_session(
    config: DictConfig, settings: Settings, runs: Sequence[RunFolder], say: Callable[[str], None]
) -> Iterator[None]:
    """Prepare this process for verl to start Ray, or to join a cluster, within the block."""
    address = cluster_address(config)
    variables = take_sealed_variables(config, on_cluster=bool(address)) | listing_logical_gpus(config)
    with with_variables(variables), nullcontext() if address else on_this_machine():
        if address:
            wait_for_cluster(Needs.of(config, settings), address, say)
        stop_on_signals(runs, say)
        yield
