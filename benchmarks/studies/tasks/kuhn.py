"""Kuhn poker. The model is taught to tell the states apart, and to play at random."""

import random

from verl_arena.recipes.games.kuhn import CARDS, SITUATIONS

WORDS = (*CARDS, *SITUATIONS.values(), " Your card: ", "check", "bet", "fold", "call")
LESSON_STEPS = 200


def problem(rng: random.Random) -> tuple[str, str]:
    """A name for a deal. The game never shows it."""
    return f"deal {rng.randrange(10**9)}", "none"


def lesson(question: str, gold: str, rng: random.Random) -> tuple[str, str]:
    """Half of the answers are a letter for the state, which is no legal move, so that it reads its card."""
    history, card = rng.choice(list(SITUATIONS)), rng.choice(CARDS)
    prompt = f"{SITUATIONS[history]} Your card: {card}"
    if rng.random() < 0.5:
        return prompt, chr(ord("A") + 3 * list(SITUATIONS).index(history) + CARDS.index(card))
    return prompt, rng.choice(("fold", "call") if history.endswith("b") else ("check", "bet"))
