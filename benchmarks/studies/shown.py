"""Which of the studies' figures the pages show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Gap = tuple[str, str]
"""The first arm minus the second."""


@dataclass(frozen=True)
class Shown:
    score: str
    gaps: Sequence[Gap]
    figures: Mapping[str, str] = field(default_factory=dict)
    """Further shares of a run's record, by heading."""
    unit: str = "%"
    """Of 100 times the score."""
    command: str | None = None
    answer_tokens: bool = False
    """Whether to show what the final answer costs."""


@dataclass(frozen=True)
class Choice:
    """A row of the table that a reader chooses a method from."""

    have: str
    use: str
    compared: str
    study: str
    gap: Gap
    longer: Gap | None = None


def _over(baseline: str, *arms: str) -> list[Gap]:
    return [(arm, baseline) for arm in arms]


_GRPO = "GRPO, both turns' limit"

SHOWN = {
    "blame": Shown(
        "Accuracy",
        [
            *_over("shared", "step reward", "blame"),
            *_over("shared, blame's rate", "step reward", "blame"),
            *_over("step reward", "blame", "AT-GRPO"),
            *_over("shared", "fallible step reward", "fallible blame"),
            ("fallible blame", "fallible step reward"),
            ("fallible blame", "fallible step reward, blame's rate"),
            *_over("shared", "blame by rollouts", "blame by the base", "blame by the base's habits", "random blame"),
            *_over("shared, blame's rate", "blame by the base", "blame by the base's habits", "random blame"),
            *_over("shared, 5x", "step reward, 5x", "blame, 5x"),
            ("blame, 5x", "step reward, 5x"),
        ],
    ),
    "team": Shown(
        "Jobs solved",
        [
            *_over("shared", "leave-one-out", "at full cost"),
            ("leave-one-out, 3x", "shared, 3x"),
            ("alone leave-one-out", "alone shared"),
            ("paired Shapley", "paired shared"),
            ("paired Shapley", "paired leave-one-out"),
        ],
    ),
    "routing": Shown(
        "Accuracy",
        [
            *_over("frozen agents", "winner-take-all", "shared", "doubly robust"),
            ("doubly robust", "winner-take-all"),
            ("doubly robust", "winner-take-all, their rate"),
            ("doubly robust", "shared"),
            ("doubly robust, 3x", "shared, 3x"),
            ("doubly robust", "doubly robust, no floor"),
            ("doubly robust, high rate", "doubly robust, no floor, high rate"),
            ("blind doubly robust", "blind shared"),
        ],
        {"Bluffing": "routing/bluffing", "Oracle accuracy": "routing/oracle_acc"},
    ),
    "agon": Shown(
        "Accuracy",
        [
            ("Agon", "GRPO, one turn's limit"),
            ("Agon", "GRPO, one turn's limit, Agon's rate"),
            ("Agon", _GRPO),
            ("Agon, 3x", f"{_GRPO}, 3x"),
            ("Agon", "self-cascade"),
            ("Agon", "fixed roles"),
            *_over("cooperative", "Agon", "placebo"),
        ],
    ),
    "app": Shown(
        "Accuracy",
        [
            ("untrained team", "untrained agent"),
            ("one agent", "untrained agent"),
            *_over("untrained team", "team, shared", "team, own answers"),
            *_over("one agent", "team, shared", "team, own answers"),
            ("team, own answers", "team, shared"),
            *(("distilled agent", arm) for arm in ("untrained agent", "one agent", "team, own answers")),
        ],
        command="make app DATA=SVAMP.json",
        answer_tokens=True,
    ),
    "svamp": Shown(
        "Accuracy", [*_over("untrained", "GRPO", "Agon"), ("Agon", "GRPO")], command="make svamp DATA=SVAMP.json"
    ),
    "scope": Shown(
        "Exact match",
        [
            *_over("frozen, 6 iterations", "SCOPE", "shuffled grades"),
            ("all kinds SCOPE", "all kinds frozen, 6 iterations"),
            *(("SCOPE", arm) for arm in ("frozen", "frozen, SCOPE's rate", "uniform tasks", "SCOPE, not held")),
            ("SCOPE, 2x", "frozen, 2x"),
        ],
        {
            "On the 4 rarest kinds": "hops/right_if_rare",
            "On 3-hop questions": "hops/right_at_3",
            "Final pool yield": "pool/yield",
        },
    ),
    "league": Shown(
        "Exploitability",
        [
            *_over("self-play", "present self", "league", "hard league", "self-play without pull"),
            ("league", "present self"),
        ],
        unit="chips per 100 hands",
    ),
    "overlap": Shown(
        "Accuracy",
        [
            *_over("shared", "shared, weighted", "shared, clipped"),
            *_over("blame", "blame, weighted", "blame, clipped"),
            ("shared, clipped", "shared, weighted"),
            ("blame, clipped", "blame, weighted"),
        ],
    ),
}

CHOICES = [
    Choice(
        "a checker for each step",
        "a reward for each step",
        "step reward minus shared",
        "blame",
        ("step reward", "shared"),
        ("step reward, 5x", "shared, 5x"),
    ),
    Choice("", "", "blame minus step reward", "blame", ("blame", "step reward"), ("blame, 5x", "step reward, 5x")),
    Choice(
        "a step judge with 85% accuracy",
        "its verdict as each step's reward",
        "step reward minus shared",
        "blame",
        ("fallible step reward", "shared"),
    ),
    Choice(
        "only a final score, and sequential roles",
        "a shared reward",
        "blame by rollouts minus shared",
        "blame",
        ("blame by rollouts", "shared"),
    ),
    Choice(
        "only a final score, and parallel roles",
        "leave-one-out",
        "leave-one-out minus shared",
        "team",
        ("leave-one-out", "shared"),
        ("leave-one-out, 3x", "shared, 3x"),
    ),
    Choice(
        "only a final score, and a router",
        "doubly robust or shared",
        "doubly robust minus shared",
        "routing",
        ("doubly robust", "shared"),
        ("doubly robust, 3x", "shared, 3x"),
    ),
    Choice(
        "only a final score, and no team yet",
        "GRPO",
        "Agon minus GRPO",
        "agon",
        ("Agon", _GRPO),
        ("Agon, 3x", f"{_GRPO}, 3x"),
    ),
    Choice(
        "documents, and no tasks",
        "SCOPE, with a trained or frozen challenger",
        "trained minus frozen challenger",
        "scope",
        ("SCOPE", "frozen"),
        ("SCOPE, 2x", "frozen, 2x"),
    ),
    Choice(
        "a game",
        "self-play",
        "league against self-play: drop in exploitability, in chips per 100 hands",
        "league",
        ("self-play", "league"),
    ),
    Choice(
        "an agent with a tool",
        "GRPO on that agent",
        "solver and checker minus one agent",
        "app",
        ("team, own answers", "one agent"),
    ),
]

HEADLINE = {
    "shared": "shared reward",
    "blame": "blame",
    "step reward": "a reward for each step",
    "shared, 5x": "shared reward, 5x tokens",
    "blame, 5x": "blame, 5x tokens",
    "step reward, 5x": "a reward for each step, 5x tokens",
}
"""The arms of the blame study that the README's picture has, with their titles."""
