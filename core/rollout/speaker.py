"""Use generator.py."""

from verl_arena.rollout.generator import Generator, Listener, Models  # noqa: F401


class Speaker(Generator):
    speak = Generator.generate
    odds = Generator.probabilities
