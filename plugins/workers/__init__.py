"""What runs in verl's FSDP workers."""
