# @package _global_
# One policy in every seat of the game that arena.recipe.game names.
defaults: [/arena/game]

arena:
  recipe:
    name: verl_arena.recipes.games.OpenSpiel
    game: nim(pile_sizes=1;2;3)
    exploitability: false
  roles:
    player0:  # the other seats are copies of this one
      policy: a
      system: Play to win. Answer with one legal move.
      prompt: "{input}\nLegal moves: {choices}"
