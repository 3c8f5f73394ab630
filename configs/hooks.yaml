# What the core needs of verl, by the module that has it. It is imported on first use, since verl is slow to load.
tools: verl_arena.plugins.tool_parsers
