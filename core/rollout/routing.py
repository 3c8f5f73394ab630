"""The routing distribution."""

import math
from collections.abc import Sequence


def routing_probabilities(scores: Sequence[float], temperature: float, epsilon: float) -> list[float]:
    """`(1 - epsilon) softmax(scores / temperature) + epsilon / K`."""
    if not (temperature > 0 and 0 <= epsilon <= 1 and all(map(math.isfinite, scores))):
        raise ValueError(
            "routing needs finite scores, a temperature above 0 and an epsilon in [0, 1], "
            f"not {list(scores)}, {temperature} and {epsilon}"
        )
    top = max(scores)
    weights = [math.exp((score - top) / temperature) for score in scores]
    return [(1 - epsilon) * weight / sum(weights) + epsilon / len(scores) for weight in weights]


def predicted_reward(score: float) -> float:
    """Return the reward that a router's score predicts: its sigmoid, computed in a form that cannot overflow."""
    return (1 + math.tanh(score / 2)) / 2
