# @package _global_
# The paper's baseline: GRPO on the prompts and rubrics of the file arena.recipe.tasks, with the same search and grader.
defaults: [scope_frozen_challenger, _self_]

arena:
  files:
    inputs: [arena.recipe.corpus, arena.recipe.tasks]
  recipe:
    name: verl_arena.recipes.scope.GivenTasks
    tasks: preset:facts/train  # for the demo's corpus alone
