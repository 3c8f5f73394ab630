"""The studies of docs/results.md. Each YAML file here is one, for `verl-arena study`."""
