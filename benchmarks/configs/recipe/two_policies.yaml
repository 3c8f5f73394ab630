# @package _global_
# Two policies answer the same prompts, each for its own score. `python -m benchmarks.gpu` adds the rest.
defaults: [/arena/base]

arena:
  roles:
    first: {policy: a}
    second: {policy: b}
  workflow: {path: ../gpu/work.py, name: each_answers}
  credit: {path: ../gpu/work.py, name: own_score}
