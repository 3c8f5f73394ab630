"""The training loop without Ray: real episodes on a scripted sampler, and a learner whose weight is one number."""

import asyncio
import dataclasses
import itertools
import json
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from tests.e2e.runs import content_of
from tests.support import scripted_arena, settings
from verl_arena import ArenaError, Problem, Recipe
from verl_arena.errors import Stopped
from verl_arena.policies.adapters import Adapter
from verl_arena.settings.loop import LoopSettings
from verl_arena.settings.schedule import Schedule
from verl_arena.storage.run_folder import Manifest, RunFolder
from verl_arena.training.advantages import Estimate
from verl_arena.training.loop import Loop

A, B = "layer.lora_A.weight", "layer.lora_B.weight"
PROBLEMS = [Problem(f"Question {n}", "7", id=str(n)) for n in range(6)]
ROLES = {"first": {"policy": "a"}, "second": {"policy": "b"}}


def sometimes_right(policy, prompt, seed):
    return "#### 7" if seed % 2 else "#### 8"


def always_wrong(policy, prompt, seed):
    return "#### 8"


async def both_speak(problem, team):
    await team.first.say()
    return await team.second.say()


def above_the_mean(trajectories):
    rewards, groups = trajectories.rewards.sum(axis=1), np.array(trajectories.groups)
    means = np.array([rewards[groups == group].mean() for group in groups])
    return Estimate((rewards - means)[:, None] * trajectories.mask, {}, {})


class Learner:
    """An update adds its rate times the sum of its samples' positive advantages to B."""

    joins_turns = True

    def __init__(self, events, name=""):
        self.events, self.name, self.states = events, name, {}

    def adapter_shape(self, policy):
        return Adapter({"r": 1, "lora_alpha": 1}, {A: torch.zeros(1, 1), B: torch.zeros(1, 1)})

    def add_policy(self, policy, state):
        self.states[policy] = state

    def policy_state(self, policy):
        return self.states[policy]

    def write_policy(self, policy, folder):
        self.states[policy].adapter.save(folder)

    def annotate(self, policy, samples):
        return {}

    def update_policy(self, policy, samples, lr):
        self.events.append(f"{self.name}update {policy}")
        gain = sum(float(sample.advantages.clip(min=0).sum()) for sample in samples)
        self.states[policy].adapter.weights[B] += lr * gain
        return {"updated": float(gain > 0)}

    def finish_updates(self):
        self.events.append(f"{self.name}finish")
        return {}

    def sleep_samplers(self):
        self.events.append(f"{self.name}sleep")

    def wake_samplers(self):
        self.events.append(f"{self.name}wake")

    def save(self, checkpoint, step):
        (checkpoint / f"{self.name}rest").write_text(str(step))

    def load(self, checkpoint):
        self.events.append(f"{self.name}load {(checkpoint / f'{self.name}rest').read_text()}")


class Episodes:
    def __init__(self, events, arena):
        self.events, self.arena = events, arena

    def share(self, snapshot):
        self.events.append(f"share {snapshot}")

    def begin(self, problems, samples, step, matches):
        episodes = self.train(problems, samples, step, matches)
        return lambda within=None: episodes

    def train(self, problems, samples, step, matches):
        self.events.append(f"play {step}")
        groups = (self.arena.train(p, samples, step, match=m) for p, m in zip(problems, matches, strict=True))
        return [episode for group in groups for episode in asyncio.run(group)]

    def validate(self, problems, samples, seating, match):
        self.events.append("validate")
        groups = (self.arena.validate(problem, samples, seating, match=match) for problem in problems)
        return [episode for group in groups for episode in asyncio.run(group)]

    def probe(self, seating):
        return asyncio.run(self.arena.probe(seating))


class Monitor:
    def __init__(self, events):
        self.events = events

    def begin_run(self, step):
        pass

    begin_step = log_validation = begin_run

    def timed(self, stage=None):
        return nullcontext()

    profiled = timed

    def speed(self, episodes):
        return {}

    def log(self, step, metrics):
        self.events.append(f"log {step}")

    def saved(self, step, checkpoint):
        self.events.append(f"save {step}")


class Counting(Recipe):
    """Its state is the number of episodes that it has seen."""

    seen = 0

    def learn(self, step, episodes):
        self.seen += len(episodes)
        return {"seen": self.seen}

    def snapshot(self):
        return self.seen

    def save(self, folder):
        folder.mkdir()
        (folder / "seen").write_text(str(self.seen))

    def load(self, folder):
        self.seen = int((folder / "seen").read_text())


class Run:
    def __init__(self, folder, script=sometimes_right, recipe=Counting, arena=None, two_models=False, **options):
        """The option `played` is a whole arena, whose recipe and policies take the place of the usual ones."""
        self.events = []
        self.folder = RunFolder(folder)
        self.folder.write_problems("train", PROBLEMS)
        self.folder.write_problems("val", PROBLEMS[:1])
        own = settings(roles=ROLES, workflow={"name": f"{__name__}.both_speak"}, **(arena or {}))
        own = dataclasses.replace(own, samples=8, val_samples=options.pop("val_samples", 1))
        self.recipe = recipe()
        self.recipe.settings = own
        self.learners = dict.fromkeys("ab", Learner(self.events))
        if two_models:
            self.learners = {"a": Learner(self.events, "small "), "b": Learner(self.events, "large ")}
        self.episodes = Episodes(self.events, scripted_arena(script, own))
        if played := options.pop("played", None):
            self.recipe, self.episodes.arena = played.recipe, played
            self.learners = dict.fromkeys(played.settings.policies, Learner(self.events))
        usual = {"total_steps": 4, "batch_size": 2, "shuffle_seed": 0}
        options = LoopSettings(schedule=Schedule("linear", 1.0), **usual | options)
        monitor = Monitor(self.events)
        self.loop = Loop(self.recipe, options, self.folder, self.learners, above_the_mean, self.episodes, monitor)

    def train(self):
        self.loop.start()
        self.loop.train()
        return self

    def column(self, key):
        return [row.get(key) for row in self.folder.read_metrics()]

    def weight(self, policy):
        return float(self.learners[policy].states[policy].adapter.weights[B])

    def saved_steps(self):
        return [Manifest.read(path).step for path in self.folder.checkpoints()]


def test_a_step_plays_sleeps_updates_wakes_validates_logs_and_saves_in_that_order(tmp_path):
    run = Run(tmp_path, total_steps=1, val_before_train=True, val_every=1, save_every=1).train()
    assert run.events == [
        *("wake", "share 0", "validate", "log 0"),
        *("play 1", "sleep", "update a", "update b", "finish", "wake", "share 16", "validate", "log 1", "save 1"),
    ]


def test_each_policy_goes_to_its_own_learner_and_all_samplers_sleep_through_all_updates(tmp_path):
    run = Run(tmp_path, total_steps=1, save_every=1, two_models=True).train()
    assert run.events[3:-3] == [
        *("play 1", "small sleep", "large sleep", "small update a", "large update b"),
        *("small finish", "large finish", "small wake", "large wake"),
    ]
    assert list(run.learners["a"].states) == ["a"]
    assert {"small rest", "large rest"} < {path.name for path in run.folder.checkpoint(1).iterdir()}


def test_validation_and_checkpoints_come_when_due_and_at_the_last_step(tmp_path):
    run = Run(tmp_path, total_steps=5, val_every=2, save_every=3).train()
    assert [row["step"] for row in run.folder.read_metrics() if "val/acc" in row] == [2, 4, 5]
    assert run.saved_steps() == [3, 5]


def test_only_so_many_checkpoints_are_kept(tmp_path):
    assert Run(tmp_path, save_every=1, keep_checkpoints=2).train().saved_steps() == [3, 4]


def test_val_only_trains_nothing(tmp_path):
    assert Run(tmp_path, val_only=True, save_every=1).train().events == ["wake", "share 0", "validate", "log 0"]


def test_an_epoch_plays_each_problem_once(tmp_path):
    run = Run(tmp_path, total_steps=3).train()
    lines = [line for path in run.folder.episodes.iterdir() for line in content_of(path).splitlines()]
    assert sorted(json.loads(line)["problem"]["id"] for line in lines) == sorted("012345" * 8)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    straight = Run(tmp_path / "straight", save_every=2, val_before_train=True).train()
    broken = Run(tmp_path / "broken", save_every=2, val_before_train=True).train()
    broken.folder.rewind(2)

    options = {"save_every": 2, "val_before_train": True, "resume_from": broken.folder.checkpoint(2)}
    resumed = Run(tmp_path / "broken", **options).train()

    assert resumed.events[:4] == ["load 2", "wake", "share 32", "play 3"]
    rows, expected = resumed.folder.read_metrics(), straight.folder.read_metrics()
    assert rows[0].pop("timing_s/testing") > 0 and expected[0].pop("timing_s/testing") > 0
    assert rows == expected
    assert resumed.weight("a") == straight.weight("a") != 0
    assert Manifest.read(resumed.folder.checkpoint(4)) == Manifest.read(straight.folder.checkpoint(4))


def test_a_budget_ends_the_run_with_a_validation_and_a_checkpoint_also_after_resuming(tmp_path):
    """A step is 16 episodes of two 6-token turns."""
    options = {"arena": {"token_budget": 2 * 192 + 1}, "total_steps": 9, "val_every": 100, "save_every": 2}
    run = Run(tmp_path, **options).train()
    assert run.column("count/tokens") == [192] * 3
    assert [row["step"] for row in run.folder.read_metrics() if "val/acc" in row] == [3]
    assert run.saved_steps() == [2, 3]

    run.folder.rewind(2)
    assert Run(tmp_path, resume_from=run.folder.checkpoint(2), **options).train().column("step") == [1, 2, 3]


def test_policies_start_from_a_named_adapter_or_from_their_own_seeds(tmp_path):
    start = Learner([]).adapter_shape("a").fresh(1, init_std=1.0)
    start.save(tmp_path / "start")
    policies = {"a": {"adapter": str(tmp_path / "start")}, "b": {}}
    run = Run(tmp_path / "run", arena={"policies": policies}, total_steps=0).train()
    assert run.weight("a") == float(start.weights[B])
    assert run.weight("b") == 0

    noisy = Run(tmp_path / "noisy", arena={"policies": dict.fromkeys("ab", {"init_std": 1})}, total_steps=0).train()
    assert noisy.weight("a") != noisy.weight("b")


def test_an_adapter_of_another_shape_is_refused(tmp_path):
    Adapter({"r": 2, "lora_alpha": 1}, {A: torch.zeros(2, 1), B: torch.zeros(1, 2)}).save(tmp_path / "start")
    run = Run(tmp_path / "run", arena={"policies": {"a": {"adapter": str(tmp_path / "start")}, "b": {}}})
    with pytest.raises(ArenaError, match=r"start \(rank 2 .* does not fit"):
        run.train()


def test_a_policys_schedule_spans_its_own_steps(tmp_path):
    class Phases(Counting):
        def learners(self, step):
            return {"a"} if step <= 2 else {"b"}

    run = Run(tmp_path, recipe=Phases).train()
    assert run.column("policy/a/lr") == [1.0, 0.5, None, None]
    assert run.column("policy/b/lr") == [None, None, 1.0, 0.5]


def in_steps(run, scripts):
    """Have each step played on its own script."""
    play = run.episodes.train

    def train(problems, samples, step, matches):
        run.episodes.arena.sampler.script = scripts[step - 1]
        return play(problems, samples, step, matches)

    run.episodes.train = train
    return run


def test_an_idle_step_holds_the_schedule_and_a_useful_one_starts_the_count_again(tmp_path):
    run = Run(tmp_path, arena={"max_idle_steps": 2})
    in_steps(run, [always_wrong, sometimes_right, always_wrong, sometimes_right]).train()
    assert run.column("policy/a/updated") == [0, 1, 0, 1]
    assert run.column("policy/a/lr") == [1.0, 1.0, 0.75, 0.75]


@pytest.mark.parametrize(("save_every", "saved"), [(10, [2]), (0, [2])])
def test_too_many_idle_steps_end_the_run_after_it_has_logged_and_saved(tmp_path, save_every, saved):
    run = Run(tmp_path, always_wrong, arena={"max_idle_steps": 2}, save_every=save_every)
    with pytest.raises(ArenaError, match="anything to learn for 2 steps in a row"):
        run.train()
    assert run.column("step") == [1, 2]
    assert run.saved_steps() == saved


def test_a_step_in_which_nobody_is_meant_to_learn_is_not_idle(tmp_path):
    class WarmUp(Counting):
        def learners(self, step):
            return set()

    run = Run(tmp_path, recipe=WarmUp, arena={"max_idle_steps": 1}).train()
    assert run.column("policy/a/updated") == [0, 0, 0, 0]


def test_a_stop_between_steps_saves_the_finished_step_even_in_a_run_that_saves_none(tmp_path):
    class Interrupted(Counting):
        def learn(self, step, episodes):
            if step == 2:
                RunFolder(tmp_path).stop.touch()
            return super().learn(step, episodes)

    run = Run(tmp_path, recipe=Interrupted)
    with pytest.raises(Stopped):
        run.train()
    assert run.events[-2:] == ["log 2", "save 2"]


def stop(*unused):
    raise Stopped("stopped")


def test_a_stop_while_sampling_saves_the_step_before_and_only_once(tmp_path):
    for save_every in (0, 1):
        run = in_steps(Run(tmp_path / str(save_every), save_every=save_every), [sometimes_right, stop])
        with pytest.raises(Stopped):
            run.train()
        assert [event for event in run.events if event.startswith("save")] == ["save 1"]
        assert run.column("step") == [1]


def test_a_stop_while_validating_keeps_the_steps_metrics_and_weights(tmp_path):
    run = Run(tmp_path, val_every=1)
    run.episodes.validate = stop
    with pytest.raises(Stopped):
        run.train()
    assert run.column("seen") == [16]
    assert run.saved_steps() == [1]


def test_a_recipe_may_try_problems_out_save_first_and_choose_the_batch(tmp_path):
    class Choosy(Counting):
        def batch(self, stage):
            stage.checkpoint()
            assert len(stage.play(PROBLEMS[:3], 1)) == 3
            return PROBLEMS[:1]

    run = Run(tmp_path, recipe=Choosy, total_steps=2, save_every=10).train()
    assert run.saved_steps() == [0, 1, 2]
    assert run.column("policy/a/turns") == [8, 8]
    assert run.column("count/tokens") == [(8 + 3) * 12] * 2


def test_a_recipe_that_chooses_no_problem_in_a_run_without_any_is_told_so(tmp_path):
    run = Run(tmp_path)
    run.loop._problems = []
    with pytest.raises(ArenaError, match="no problem for step 1"):
        run.train()


def test_a_recipe_may_fix_the_validation_problems(tmp_path):
    class Fixing(Counting):
        def fix_validation(self, episodes):
            return PROBLEMS[2:5]

    run = Run(tmp_path, recipe=Fixing, total_steps=2, val_every=1).train()
    assert run.column("val/count/episodes") == [1, 3]


def test_a_schedule_is_made_once_and_the_steps_of_a_long_run_are_not_counted_one_by_one(tmp_path, monkeypatch):
    asked, learners = [], Recipe.learners
    monkeypatch.setattr(Recipe, "learners", lambda recipe, step: asked.append(step) or learners(recipe, step))
    run = Run(tmp_path, total_steps=10**6, arena={"token_budget": 300}).train()
    assert asked == [1, 2]
    assert run.column("policy/a/lr") == pytest.approx([1, 1 - 1e-6], abs=1e-9)


def failing_in(run, fails):
    """Have the workflow raise in the calls whose numbers `fails` accepts. A step has 16."""
    calls = itertools.count()

    async def workflow(problem, team):
        if fails(next(calls)):
            raise KeyError("no such key")
        return await both_speak(problem, team)

    run.episodes.arena.workflow = workflow
    return run


def test_a_failed_episode_is_left_out_counted_and_kept_with_its_traceback(tmp_path):
    run = failing_in(Run(tmp_path, total_steps=3), lambda call: call in (3, 40)).train()
    assert run.column("count/failed_episodes") == [1, 0, 1]
    assert run.column("policy/a/turns") == [15, 16, 15]
    assert run.column("seen") == [15, 31, 46]
    tracebacks = [path.read_text() for path in sorted(run.folder.failures.iterdir())]
    assert ["no such key" in text for text in tracebacks] == [True, True]


def test_too_many_failed_episodes_stop_the_run_at_its_last_finished_step(tmp_path):
    run = failing_in(Run(tmp_path), lambda call: 16 <= call < 21)
    with pytest.raises(ArenaError, match=r"(?s)5 of 16 episodes failed.*arena.max_failed_share.*no such key"):
        run.train()
    assert run.saved_steps() == [1]
    assert run.column("step") == [1]


def test_a_failed_validation_episode_is_left_out_of_the_score(tmp_path):
    run = failing_in(Run(tmp_path, val_only=True, val_samples=8), lambda call: call == 0).train()
    assert run.column("val/count/failed_episodes") == [1]
    assert run.column("val/count/episodes") == [7]
