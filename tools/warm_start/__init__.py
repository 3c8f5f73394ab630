"""The parts of `verl-arena sft`."""
