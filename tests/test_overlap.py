"""`arena.off_policy_steps=1` in the loop, without Ray."""

import dataclasses
import json

import pytest

from tests import test_loop
from tests.support import scripted_arena, settings
from tests.test_loop import B, Counting
from verl_arena import ArenaError, Choice, Episode, Grade, Pair, Problem, ToolCall, Turn
from verl_arena.errors import Stopped
from verl_arena.storage.played import PLAYED, read_played, write_played
from verl_arena.types.match import Match


class Run(test_loop.Run):
    """An answer depends on the weight that the sampler was last given, and is only made once it is waited for."""

    def __init__(self, folder, stop_in=None, arena=None, **options):
        super().__init__(folder, self.script, arena={"off_policy_steps": 1, **(arena or {})}, **options)
        self.sampled, self.stop_in, self.published = {}, stop_in, None
        learner, wake = self.learners["a"], self.learners["a"].wake_samplers

        def publish():
            wake()
            self.published = float(learner.states["a"].adapter.weights[B])

        learner.wake_samplers, self.episodes.begin = publish, self.begin

    def script(self, policy, prompt, seed):
        return "#### 7" if (seed + round(1000 * self.published)) % 3 else "#### 8"

    def begin(self, problems, samples, step, matches):
        self.events.append(f"begin {step}")

        def wait(stoppable=True):
            if stoppable and step == self.stop_in:
                raise Stopped("stopped")
            self.sampled[step] = self.published
            return self.episodes.train(problems, samples, step, matches)

        return wait


def test_the_next_step_begins_before_the_update_and_no_sampler_sleeps(tmp_path):
    run = Run(tmp_path, total_steps=3).train()
    shown = [event for event in run.events if event.split()[0] in ("begin", "wake", "sleep") or event == "update a"]
    assert shown == ["wake", "begin 1", "begin 2", "update a", "wake", "begin 3", "update a", "update a", "wake"]
    assert run.column("policy/a/lag") == [0, 1, 1]


def test_validation_and_checkpoints_change_nothing_and_validation_has_the_new_weights(tmp_path):
    plain, watched = Run(tmp_path / "plain").train(), Run(tmp_path / "watched", val_every=1, save_every=1)
    validated, validate = [], watched.episodes.validate
    watched.episodes.validate = lambda *a: validated.append(watched.published == watched.weight("a")) or validate(*a)
    assert watched.train().sampled == plain.sampled and len(set(plain.sampled.values())) == 3
    assert watched.weight("a") == plain.weight("a") and validated == [True] * 4


@pytest.mark.parametrize("stop_in", [None, 3])
def test_a_resumed_run_equals_an_unbroken_one_after_a_checkpoint_or_a_stop(tmp_path, stop_in):
    whole = Run(tmp_path / "whole", total_steps=5, save_every=2).train()
    checkpoint = whole.folder.checkpoint(2)
    if stop_in:
        with pytest.raises(Stopped):
            Run(tmp_path / "stopped", stop_in, total_steps=5).train()
        checkpoint = tmp_path / "stopped/global_step_2"
    resumed = Run(tmp_path / "resumed", total_steps=5, resume_from=checkpoint).train()
    assert resumed.folder.read_metrics() == whole.folder.read_metrics()[2:]
    assert resumed.weight("a") == whole.weight("a")


def test_a_checkpoint_that_lost_its_episodes_plays_the_step_anew(tmp_path):
    checkpoint = Run(tmp_path / "whole", save_every=2).train().folder.checkpoint(2)
    (checkpoint / PLAYED).unlink()
    assert Run(tmp_path / "resumed", resume_from=checkpoint).train().column("policy/a/lag") == [0, 1]


def test_a_recipe_may_have_a_step_wait_and_no_step_is_played_beyond_the_budget(tmp_path):
    class Waiting(Counting):
        def waits_at(self, step):
            return step == 3

    assert Run(tmp_path / "waits", recipe=Waiting).train().column("policy/a/lag") == [0, 1, 0, 1]
    run = Run(tmp_path / "budget", arena={"token_budget": 300}).train()
    assert len(run.column("step")) == 2 and "begin 3" not in run.events


class Choosing(Counting):
    def batch(self, stage):
        return None


def test_a_recipe_that_chooses_its_problems_must_say_which_steps_wait():
    with pytest.raises(ArenaError, match="waits_at"):
        scripted_arena(None, settings(off_policy_steps=1, recipe={"name": f"{__name__}.Choosing"}))


def test_played_episodes_come_back_with_every_field_and_with_shared_turns_shared(tmp_path):
    grade = Grade(0.5, False, {"pred": "7"})
    first = Turn("r", "t", "a", 1, "g", True, [{"role": "user", "content": "?"}], [1], [2, 3], [1, 0], [-0.1, 0.0], 0.7)
    first = dataclasses.replace(first, calls=[ToolCall("f", "x", "y", True)], allowed={0: (2, 5)}, grade=grade)
    other = Turn("r", "u", reward=1.0, parts={"score": 1.0})
    problem = Problem("?", ["7"], "p", "s", {"k": 1}, ({"role": "system", "content": "!"},))
    episode = Episode(problem, 3, [first], first, grade, {"s": 1.0}, {"tokens": 2}, match=Match("r", "@2"))
    episode.choices, episode.pairs = [Choice((first, other), (0.1, 0.2), 1, 1.0, 0.05)], [Pair("repair", other, first)]
    write_played(tmp_path, {"a": 4}, [episode])
    updates, (read,) = read_played(tmp_path)
    assert updates == {"a": 4} and dataclasses.asdict(read) == dataclasses.asdict(episode)
    assert read.final is read.turns[0] is read.pairs[0].rejected is read.choices[0].candidates[0]
    (tmp_path / PLAYED).write_text(json.dumps({"updates": {}}) + "\n{}\n")
    with pytest.raises(ArenaError, match="played anew"):
        read_played(tmp_path)
