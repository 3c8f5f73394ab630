# @package _global_
# One policy in every seat of the game that arena.recipe.game names, answering in free text.
defaults: [/arena/game, _self_, {/scale/textarena: "${scale}"}]

arena:
  recipe:
    name: verl_arena.recipes.games.TextArena
    game: TicTacToe-v0
    players: null
    moves: null
  roles:
    player0:  # the other seats are copies of this one
      policy: a
      system: Play to win. Give your move in the form that the game asks for.
      conversation: true
