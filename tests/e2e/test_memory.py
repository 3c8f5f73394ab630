"""A long run, whose processes must not grow."""

import pytest

from tests.e2e.runs import TOY, small_agon, start, steps

pytestmark = [pytest.mark.e2e, pytest.mark.memory]


def test_memory_is_flat_over_200_steps(tiny, problems, tmp_path):
    options = [f"+arena.recipe.path={TOY / 'gauge.py'}", "arena.recipe.name=Gauged", "data.max_response_length=4"]
    options += ["hardware=cpu", "trainer.total_training_steps=200", "trainer.save_freq=50", "arena.max_idle_steps=200"]
    start(tmp_path, *small_agon(tiny, problems), *options, "actor_rollout_ref.actor.optim.lr=1e-4")
    sizes = [row["memory_mb"] for row in steps(tmp_path / "run") if "memory_mb" in row]
    assert len(sizes) == 8
    # About 20 MiB is usual: the trainer's process levels off only near step 200.
    assert sizes[-1] - sizes[3] < 40
