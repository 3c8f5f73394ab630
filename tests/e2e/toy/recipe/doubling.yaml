# @package _global_
defaults: [/arena/base]
arena:
  workflow: {path: doubling.py, name: workflow}
  recipe: {path: doubling.py, name: Mortal}
  tools:
    numbers: {command: [python, ../../mcp_server.py, journal], only: [double]}
  roles:
    solver: {policy: a, tools: [numbers], tool_format: native, max_calls: 1}
