"""Everything that imports verl, Ray or vLLM."""

from verl_arena.utils.old_paths import keep_old_paths

keep_old_paths(__name__, {"config": "verl_arena.hydra_config.compose"})
