"""Reward functions, each in the signature of verl's `compute_score`."""

from verl_arena.utils.old_paths import keep_old_paths

keep_old_paths(
    __name__,
    {
        "math_mentions": "verl_arena.reward_fns.answers.mentions",
        "math_values": "verl_arena.reward_fns.answers.values",
    },
)
