# @package _global_
arena:
  recipe:
    path: tasks/routing.py
    name: ByWord
    blind: false
    temperature: [0.5, 0.5]
    anneal_steps: null
    router: {warmup: 2, warmup_replays: 40, replays: 8, buckets: 256, buffer: 512}
  prompts:
    task: routing
    direct: "A{problem}"
    direct_examples: []
    equation: "B{problem}"
    equation_examples: []
    terse: "C{problem}"
    terse_examples: []
  roles:
    direct: {temperature: 1.0, top_p: 1.0, stop: "${arena.prompts.digits}"}
    equation: {temperature: 1.0, top_p: 1.0, stop: "${arena.prompts.digits}"}
    terse: {temperature: 1.0, top_p: 1.0, stop: "${arena.prompts.digits}"}

data:
  train_batch_size: 24
