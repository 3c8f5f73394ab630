"""Agon's rewards, with c the 0/1 correctness and f the 0/1 format score of a draft a and its challenge b."""

from dataclasses import dataclass

from verl_arena import Grade, Strict, Turn, after_reasoning


@dataclass(frozen=True)
class Weights(Strict):
    correct: float = 2.0
    """The reward for a correct draft or challenge."""
    format: float = 0.5
    """The reward for a draft or challenge that marks exactly one answer."""
    conversion: float = 1.0
    """The bonus for a correct challenge to an incorrect draft. 0 gives the cooperative variant."""
    margin: float = 0.0
    """The weight of the challenge's correctness minus the draft's (each 0 or 1) in the challenger's reward."""
    tiebreak: float = 0.0
    """The bonus for a correct challenge that is shorter than a correct draft."""


def format_score(turn: Turn, grade: Grade) -> float:
    """The reward function's own `format`. Without one: the reasoning was closed, and an answer followed and ended."""
    if isinstance(grade.details.get("format"), int | float):
        return float(grade.details["format"] >= 1)
    return float(bool((after_reasoning(turn.text) or "").strip()) and not turn.truncated)


def draft_reward(w: Weights, c_a: float, f_a: float) -> dict[str, float]:
    return {"correct": w.correct * c_a, "format": w.format * f_a}


def challenge_reward(w: Weights, c_a: float, c_b: float, f_b: float, shorter: bool) -> dict[str, float]:
    against_draft = {
        "conversion": (w.conversion, c_b * (1 - c_a)),
        "margin": (w.margin, c_b - c_a),
        "tiebreak": (w.tiebreak, c_a * c_b * shorter),
    }
    return draft_reward(w, c_b, f_b) | {name: weight * term for name, (weight, term) in against_draft.items() if weight}
