"""Reading verl's Hydra config. Nothing here imports verl itself."""
