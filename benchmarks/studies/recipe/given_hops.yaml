# @package _global_
# Generated questions of every depth, each with its true answer as the rubric. No token goes to a challenger or a pool.
defaults: [scope_given_tasks, _self_]

arena:
  recipe:
    name: Given
    tasks: build/studies/hops/train.jsonl
