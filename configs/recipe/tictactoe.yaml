# @package _global_
# TextArena's tic-tac-toe, with each answer held to the free squares.
defaults: [textarena, _self_]

arena:
  recipe:
    moves: '\[\d\]'
  game:
    rivals: [random]
