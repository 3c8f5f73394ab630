"""Two policies against plain verl with one, on GPUs."""
