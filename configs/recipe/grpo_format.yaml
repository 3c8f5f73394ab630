# @package _global_
# GRPO with the reward of Agon's drafter, so that a gap between the two is not one of format.
defaults: [grpo, _self_]

arena:
  recipe:
    name: verl_arena.recipes.agon.Solo
    correct: 2.0
    format: 0.5
