"""Credit rules: who earned an episode's reward. Each rule is the module named as in `arena.credit.name`."""

from verl_arena.credit.doubly_robust import routing_credit
from verl_arena.credit.first_error import find_first_error
from verl_arena.credit.message_split import message_rewards
from verl_arena.credit.shapley import sampled_shapley_values, shapley_values

__all__ = ["find_first_error", "message_rewards", "routing_credit", "sampled_shapley_values", "shapley_values"]
