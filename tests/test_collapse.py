"""The warnings of a run that has stopped exploring."""

import pytest

from verl_arena.results.collapse import CollapseWatch


def warned(*rows):
    """Each row's warnings."""
    watch = CollapseWatch()
    return [dict(watch.warnings(row)) for row in rows]


def step(entropy=0.5, signal=0.8, score=0.5):
    return {"policy/a/entropy": entropy, "policy/a/signal": signal, "train/score": score}


def test_entropy_near_zero_names_the_policy_and_the_keys_to_change():
    *healthy, fallen = warned(step(0.18), step(0.05), step(None), step(0.007))
    assert healthy == [{}] * 3
    assert "policy a may have collapsed: its entropy is 0.007" in fallen["entropy/a"]
    assert "optim.lr" in fallen["entropy/a"] and "data.train_batch_size" in fallen["entropy/a"]


def test_only_a_game_is_told_of_the_pull():
    team, game = warned(step(0.007), step(0.007, score=None) | {"train/payoff": 0.0})
    assert "arena.game.pull" in game["entropy/a"] and "pull" not in team["entropy/a"]


def test_a_team_that_is_sure_and_right_has_not_collapsed():
    assert warned(step(0.007, score=0.97)) == [{}]


@pytest.mark.parametrize(("score", "remedy"), [(0.5, "optim.lr"), (0.97, "harder problems"), (0, "easier problems")])
def test_flat_groups_must_last_and_the_remedy_follows_the_score(score, remedy):
    flat = step(signal=0.1, score=score)
    another_policys = {"policy/b/signal": 1.0}
    *quiet, last = warned(flat, flat, step(), flat, flat, another_policys, flat)
    assert quiet == [{}] * 6 and remedy in last["flat/a"]
