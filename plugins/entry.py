"""The `verl.plugins` entry point. It runs in every process that imports verl, so it imports next to nothing."""

import importlib
import os
import sys
import traceback


def _trainer_mode(module: str = "verl_arena.plugins.trainer") -> str:
    """Import a trainer's module, which registers it. The imports take seconds, and only one process needs them."""
    return importlib.import_module(module).TRAINER_MODE


def _register() -> None:
    from omegaconf import OmegaConf

    from verl_arena.hydra_config.register import register_with_hydra
    from verl_arena.plugins.names import CPU_PLATFORM
    from verl_arena.plugins.quiet import hide_accelerator_warnings, names_our_run

    if names_our_run():
        hide_accelerator_warnings()
    register_with_hydra()
    OmegaConf.register_new_resolver("arena.trainer", _trainer_mode)
    if os.environ.get("VERL_PLATFORM") == CPU_PLATFORM:
        importlib.import_module("verl_arena.plugins.cpu.platform")


try:
    _register()
except Exception:
    # verl would report this at debug level only, and the user would see just "Could not find 'recipe/...'".
    print(f"verl-arena failed to load:\n{traceback.format_exc()}", file=sys.stderr)
    raise
