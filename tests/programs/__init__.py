"""Programs that know nothing about training, and a model's script for them."""

import sys
from pathlib import Path

from tests.tool_templates import written

PROGRAMS = ("on_openai", "on_agents_sdk", "on_langgraph")
ROLES = {"solver": {"policy": "a", "match": "You solve"}, "checker": {"policy": "b", "match": "You check"}}


def command(program):
    return [sys.executable, str(Path(__file__).with_name(f"{program}.py"))]


def script(policy, prompt, seed):
    """The solver doubles a digit, and then hands over or says ok. The checker says a digit."""
    if "You check." in prompt:
        return f"{seed % 9 + 1}<|end|>"
    if "so hand over" in prompt:
        return written("hermes", "transfer_to_checker")
    return "ok<|end|>" if "<tool_response>" in prompt else written("hermes", "double", n=seed % 9 + 1)
