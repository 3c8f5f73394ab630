"""What distillation and R-Zero need to run on a random model."""

import pytest

from tests.adapters import random_adapter
from tests.e2e.runs import TOY, lines, peft_logprobs
from verl_arena import Episode, Grade, Problem, Turn
from verl_arena.storage.episode_log import write_episodes

NOTING_TOKENS = [f"arena.credit.path={TOY / 'toy.py'}", "arena.credit.name=note_tokens"]


def r_zero(challenger_steps, solver_steps):
    sizes = f"iterations:1,challenger_steps:{challenger_steps},solver_steps:{solver_steps},proposals:8,votes:4"
    return [f"arena.recipe={{{sizes}}}", f"arena.recipe.path={TOY / 'any_text.py'}", "arena.recipe.name=AnyText"]


def teacher(base, folder):
    """Save an adapter of another rank and alpha than a run's, and return the override that seats it."""
    random_adapter(base, 1).save(folder)
    return f"arena.roles.teacher.adapter={folder}"


def team(file):
    """Write two solved episodes, and return the override that names them."""
    turn = Turn("worker", "It is 2.")
    write_episodes(file, [Episode(Problem(f"{n} + {2 - n}?", 2), 0, [turn], turn, Grade(1.0, True)) for n in range(2)])
    return f"arena.recipe.team={file}"


def check_token_rewards(run, step, base, teacher):
    """Each is what plain transformers and peft give for the teacher, less what they give for the step's student."""
    student = run / f"global_step_{step - 1}/policies/student"
    notes = [
        turn["notes"] for episode in lines(run / f"episodes/train_{step:06d}.jsonl.gz") for turn in episode["turns"]
    ]
    assert notes
    for note in notes[:4]:
        theirs, ours = (peft_logprobs(base, side, note["prompt_ids"], note["ids"], 1) for side in (teacher, student))
        assert note["token_rewards"] == pytest.approx((theirs - ours).tolist(), abs=1e-3)
