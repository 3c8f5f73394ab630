# @package _global_
defaults: [/arena/base]
arena:
  workflow: {path: revise.py, name: revise}
  roles:
    solver: {policy: a}
