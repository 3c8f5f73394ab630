"""Everything that imports verl, Ray or vLLM."""
