"""The config as typed dataclasses, and the seats that it resolves to."""
