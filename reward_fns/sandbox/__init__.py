"""Running an untrusted program, for the code reward."""
