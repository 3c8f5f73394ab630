"""What verl needs to train without an accelerator."""
