"""`arena.off_policy_steps=1` in the loop, without Ray."""

import pytest

from tests import test_loop
from tests.support import scripted_arena, settings
from tests.test_loop import B, Counting
from verl_arena import ArenaError
from verl_arena.errors import Stopped
from verl_arena.storage.played import PLAYED


class Run(test_loop.Run):
    """An answer depends on the weight that the sampler was last given, and is only made once it is waited for."""

    hangs = False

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

        def wait(within=None):
            if step == self.stop_in and within is None:
                raise Stopped("stopped")
            if step == self.stop_in and self.hangs:
                raise TimeoutError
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


def test_a_stop_does_not_wait_for_ever_for_the_next_steps_episodes(tmp_path):
    run = Run(tmp_path / "stopped", stop_in=3)
    run.hangs = True
    with pytest.raises(Stopped):
        run.train()
    assert run.saved_steps() == [2]
    resumed = Run(tmp_path / "resumed", resume_from=run.folder.checkpoint(2)).train()
    assert resumed.column("policy/a/lag") == [0, 1]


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
