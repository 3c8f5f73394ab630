# The built-in reward functions: the name that a config uses, and the module whose `compute_score` it means.
math: verl_arena.reward_fns.math
code: verl_arena.reward_fns.code
qa: verl_arena.reward_fns.qa
rubric: verl_arena.reward_fns.rubric
reasoning_gym: verl_arena.reward_fns.gym
verl: verl_arena.plugins.verl_scorers
