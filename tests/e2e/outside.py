"""Training the programs of `tests/programs` on a tiny model that can call their tools."""

from dataclasses import replace

from tests import programs
from tests.e2e.runs import lines, steps, write_problems
from tests.e2e.teaching import taught
from tests.gateway import arena_for, play
from tests.tool_templates import tokenizer_for
from verl_arena import Problem


def caller(folder, names=programs.PROGRAMS):
    """Teach a model the programs' script. Each program runs once, and its turns are copied for each digit."""
    tokenizer, turns = tokenizer_for("hermes"), []
    for name in names:
        arena = arena_for(None, programs.script, roles=programs.ROLES, workflow={"command": programs.command(name)})
        (episode,) = play(arena, problem=Problem("What is 1 + 1?", "2"))
        turns.append(episode.turns)
    varied = [_with_digit(turn, digit, tokenizer) for digit in range(1, 10) for own in turns for turn in own]
    return taught(varied, tokenizer, folder, steps=240 * (len(names) + 1))


def _with_digit(turn, digit, tokenizer):
    digits = tokenizer.convert_tokens_to_ids(list("123456789"))

    def changed(ids, shift):
        return [digits[(digits.index(token) + shift) % 9] if token in digits else token for token in ids]

    return replace(turn, prompt_ids=changed(turn.prompt_ids, 2 * digit), ids=changed(turn.ids, digit))


def overrides(model, folder):
    problems = write_problems(folder / "problems.jsonl", 4)
    return ["hardware=cpu", f"actor_rollout_ref.model.path={model}", f"data.train_files={problems}"]


def running(program):
    return [f"arena.workflow.command=[python,{programs.command(program)[1]}]"]


def check_step(run, step):
    """Return the step's episodes. Both agents have learned from the very ids that they sampled."""
    (row,) = (row for row in steps(run) if row["step"] == step)
    episodes = lines(run / f"episodes/train_{step:06d}.jsonl.gz")
    assert row["count/failed_episodes"] == 0
    for role, policy in (("solver", "a"), ("checker", "b")):
        turns = [turn for episode in episodes for turn in episode["turns"] if turn["role"] == role]
        assert row[f"policy/{policy}/turns"] == len(turns)
        assert row[f"policy/{policy}/grad_norm"] > 0
        assert row[f"policy/{policy}/logprob_gap"] < 1e-3
    assert sum("tool_calls" in episode["turns"][0] for episode in episodes) > len(episodes) / 2
    return episodes
