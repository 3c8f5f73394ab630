"""What a workflow returns: a turn, text, or a game's payoffs."""

from collections.abc import Sequence

from verl_arena.errors import EpisodeError
from verl_arena.rollout.conversations import shown_text
from verl_arena.types.episode import Outcome
from verl_arena.types.turn import Turn
from verl_arena.utils.outside import encodable


def checked_return(returned: object, turns: Sequence[Turn], is_game: bool) -> Turn | Outcome | str:
    """Return what the workflow has returned after these turns, or fail its episode if that is no answer."""
    if isinstance(returned, Outcome) or (isinstance(returned, Turn) and not is_game):
        return returned
    if is_game or not isinstance(returned, str):
        wanted = "A workflow returns its answer as text, the Turn that holds it, or an Outcome"
        if is_game:
            wanted = "A game's workflow returns an Outcome"
        raise EpisodeError(f"{wanted}, not {type(returned).__name__}.", "what the workflow returned")
    if not turns:
        message = (
            "The workflow gave an answer, but no role had generated a turn. A program must send its requests to "
            "team.base_url, or if it is a command, to OPENAI_BASE_URL."
        )
        raise EpisodeError(message, "asking no role")
    return encodable(returned)


def source_of(text: str, turns: Sequence[Turn]) -> Turn | None:
    """Return the last turn that said this text, with or without its reasoning. No turn is the source of none."""
    text = text.strip()
    said = (turn for turn in reversed(turns) if text in (turn.text.strip(), shown_text(turn).strip()))
    return next(said, None) if text else None
