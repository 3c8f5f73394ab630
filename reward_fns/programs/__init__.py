"""Finding an answer's program, reading a gold's tests, and judging what the program made of one."""
