"""Labels, first errors, repairs and pairs, with each kind of judge."""

import json
import random

import pytest

from tests.support import json_server, scripted_arena, settings, train
from tests.test_replay import RIGHT, WRONG, chain
from verl_arena import ArenaError, Problem, Turn
from verl_arena.credit.pipeline import Crediting
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.recipes import shapley
from verl_arena.storage.run_folder import RunFolder
from verl_arena.text.verdicts import read_verdict


def has_error(problem, turns):
    return any("slip" in turn.text for turn in turns)


async def is_repair(problem, turns):
    return "fix" in turns[-1].text


def label(problem, turns):
    return 1 if "good" in turns[-1].text else -1


def function(name):
    return {"path": __file__, "name": name}


def arena_of(script, credit, workflow=chain, roles="abcd", **judges):
    config = settings(
        limit=2000,
        roles={name: {"policy": name} for name in roles} | {n: {"judge": True, **j} for n, j in judges.items()},
        workflow={"name": "tests.support.first_role"},
        credit=credit,
    )
    return scripted_arena(script, config, workflow)


def clumsy(policy, prompt, seed):
    """`b` may slip and `c` may fix it. `d` is right unless a slip is left, or it has an off day."""
    luck = random.Random(seed).random()
    if policy == "d":
        return RIGHT if ("slip" not in prompt or "fix" in prompt) and luck < 0.5 else WRONG
    return {"a": "start", "b": "slip" if luck < 0.5 else "sound", "c": "fix" if luck < 0.5 else "shrug"}[policy]


BY_FUNCTIONS = {"judge": function("has_error"), "repair_judge": function("is_repair")}
BY_ROLLOUTS = {"name": "first_error", "blame": {"judge": {"rollouts": 4}, "repair_judge": {"rollouts": 4}}}


def test_the_first_error_is_paired_with_a_resample_that_passes(tmp_path):
    episodes = train(arena_of(clumsy, {"name": "first_error", "blame": BY_FUNCTIONS}), samples=40)
    pairs = [(episode, pair) for episode in episodes for pair in episode.pairs if pair.kind == "first_error"]
    assert len(pairs) > 5
    for episode in episodes:
        marked = [turn.role for turn in episode.turns if turn.notes.get("first_error")]
        assert marked == (["b"] if not episode.grade.correct and episode.turns[1].text == "slip" else [])
        assert episode.stats.get("blame/questions", 0) <= 3
    for episode, pair in pairs:
        assert (pair.chosen.text, pair.chosen.reward, pair.rejected.text, pair.rejected.reward) == (
            "sound",
            1,
            "slip",
            0,
        )
        assert pair.chosen.prompt_ids == pair.rejected.prompt_ids == episode.turns[1].prompt_ids
        everyone = [turn for other in episodes for turn in other.training_turns()]
        assert [turn for turn in everyone if turn.group == pair.chosen.group] == [pair.chosen, pair.rejected]
    RunFolder(tmp_path).write_episodes("train", 1, episodes)
    rows = [json.loads(line) for line in (tmp_path / "pairs/train_000001.jsonl").read_text().splitlines()]
    row = next(row for row in rows if row["kind"] == "first_error")
    assert row["prompt"] == [{"role": "user", "content": "start"}]
    assert (row["chosen"], row["rejected"][0]["content"]) == ([{"role": "assistant", "content": "sound"}], "slip")


@pytest.mark.parametrize("rule", ["first_error", "shapley"])
def test_a_judged_repair_never_gets_a_negative_advantage(rule):
    episodes = train(arena_of(clumsy, {"name": rule, "blame": BY_FUNCTIONS}), samples=40)
    trained = [turn for episode in episodes for turn in episode.training_turns()]
    repairs = [(e, turn) for e in episodes for turn in e.turns if turn.notes.get("repair")]
    assert repairs and any(pair.kind == "repair" for episode, _ in repairs for pair in episode.pairs)
    for episode, repair in repairs:
        assert repair not in trained
        for turn in (turn for turn in episode.training_turns() if turn.role == "c" and turn.text == "fix"):
            assert turn.reward == max(other.reward for other in trained if other.group == turn.group)


def test_without_a_resample_that_passes_there_is_no_pair():
    arena = arena_of(lambda *_: "slip", {"name": "first_error", "blame": BY_FUNCTIONS | {"resamples": 3}})
    (episode,) = train(arena)
    assert (episode.turns[0].notes, episode.pairs, episode.cost["generations"]) == ({"first_error": True}, [], 4 + 3)


def test_rollouts_blame_the_message_after_which_nothing_succeeds():
    def doomed(policy, prompt, seed):
        if policy == "b":
            return random.Random(seed).choice(["slip", "sound", "sound"])
        return WRONG if "slip" in prompt else RIGHT

    failures = [e for e in train(arena_of(doomed, BY_ROLLOUTS), samples=20) if not e.grade.correct]
    assert len(failures) > 3 and all(episode.stats["blame/role/b"] for episode in failures)
    assert {pair.chosen.text for episode in failures for pair in episode.pairs} == {"sound"}


async def twice(problem, team):
    first = await team.a.say("one")
    return await team.a.say(f"two {first.text}")


def test_labels_split_a_roles_credit_among_its_messages():
    credit = {"name": "message_split", "split": {"judge": function("label")}}
    (episode,) = train(arena_of(lambda _, prompt, s: RIGHT if "two" in prompt else "good", credit, twice, "a"))
    assert [(turn.reward, turn.notes["label"]) for turn in episode.turns] == [(0.75, 1), (0.25, -1)]


def test_rollouts_label_a_message_by_how_it_moves_the_teams_chances():
    def script(policy, prompt, seed):
        return (
            (RIGHT if "good" in prompt else WRONG) if "two" in prompt else random.Random(seed).choice(["good", "meh"])
        )

    credit = {"name": "message_split", "split": {"judge": {"rollouts": 16}}}
    episodes = train(arena_of(script, credit, twice, "a"), samples=6)
    assert {tuple(turn.reward for turn in e.turns) for e in episodes} == {(0.625, 0.375), (0, 0)}


BY_ROLE = {"name": "first_error", "blame": {"judge": {"role": "referee"}, "repair_judge": None, "resamples": 0}}


def test_a_judging_role_is_the_base_held_to_its_verdicts_and_no_part_of_the_team():
    def script(policy, prompt, seed):
        return ("Y" if "slip" in prompt else "N") if policy == "base" else "slip" if policy == "c" else "fine"

    arena = arena_of(script, BY_ROLE, referee={})
    (episode,) = train(arena)
    assert [turn.notes.get("first_error") for turn in episode.turns] == [None, None, True, None]
    asked = [call["sampling"] for call in arena.sampler.calls if call["policy"] == "base"]
    assert {(arena.chat.decode(s.allowed), s.max_tokens, s.temperature) for s in asked} == {("YN", 1, 0)}


def test_a_judge_on_an_endpoint_gets_a_second_try_and_an_unreadable_one_blames_nobody(monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "secret")
    replies = ["Hard to say.", "**Yes**, it does.", "no", "?", "?"]

    def answer(request):
        assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", "Bearer secret")
        return {"choices": [{"message": {"content": replies.pop(0)}}]}

    with json_server(answer) as url:
        endpoint = {"url": f"{url}/v1", "model": "big", "api_key_env": "JUDGE_KEY"}
        found, lost = (train(arena_of(lambda *_: "x", BY_ROLE, referee={"endpoint": endpoint}))[0] for _ in range(2))
    assert found.stats["blame/role/c"] and not lost.stats["blame/found"]
    assert lost.cost["unreadable_verdicts"] == 1


@pytest.mark.parametrize(
    ("overrides", "judge"),
    [
        ([], "has_wrong_answer"),
        (["arena.credit.blame.judge.role=null"], "rollouts"),
        (["arena.credit.blame.judge.name=null"], "the role judge"),
        (["+arena.roles.judge.endpoint={url:'http://127.0.0.1:9/v1',model:big}"], "the role judge"),
        ([f"arena.credit.blame.judge.path={__file__}", "arena.credit.blame.judge.name=has_error"], "has_error"),
    ],
)
def test_the_shapley_recipe_judges_by_the_gold_until_another_judge_is_named(overrides, judge):
    crediting = Crediting(settings_of(compose(["+recipe=shapley", "hardware=cpu", *overrides])))
    assert f"judged by {judge};" in crediting.cost_lines(1)[0]


@pytest.mark.parametrize(
    ("texts", "has_error", "repairs"),
    [
        (["Add 3 and 4.", "#### 7"], False, False),
        (["#### 8", "Look again.", "#### 7.0"], True, True),
        (["#### 8", "#### 7", "#### 7"], True, False),
        (["#### 7", "#### 8"], True, False),
        (["#### 8", "No idea."], True, False),
    ],
)
def test_the_shapley_recipes_judges(texts, has_error, repairs):
    problem, turns = Problem("3 + 4?", "7"), [Turn("solver", text) for text in texts]
    assert (shapley.has_wrong_answer(problem, turns), shapley.is_repair(problem, turns)) == (has_error, repairs)


def test_the_shapley_recipes_judges_ask_for_others_where_the_gold_is_no_short_answer():
    with pytest.raises(ArenaError, match="Name your own in arena.credit.blame.judge"):
        shapley.has_wrong_answer(Problem("Write f.", {"tests": []}), [Turn("solver", "#### 8")])


@pytest.mark.parametrize(
    ("text", "verdict"),
    [("No.", "No"), ("<think>no</think> yes", "Yes"), ("Nothing is wrong", None), ("Hm.\nVerdict: NO", "No")]
    + [("Either yes or no", None), ("<think>Yes", None), ("There is no doubt.", None), ("No errors, so Yes", None)],
)
def test_reading_a_verdict(text, verdict):
    assert read_verdict(text, ["Yes", "No"]) == verdict


@pytest.mark.parametrize(
    ("credit", "message"),
    [
        ({"name": "shapley", "permutations": 1}, "arena.credit.permutations: Input should be greater"),
        ({"name": "shapley", "permutation": 9}, "Did you mean 'permutations'"),
        ({"blame": {"judge": {"role": "a"}}}, "arena.credit.blame.judge.role: arena.roles.a needs `judge: true`"),
        ({"name": "first_error"}, "Blame needs a judge.*arena.credit.blame.judge"),
        ({"blame": {"only": True}}, "Blame needs a judge"),
        ({"blame": {"jugde": {}}}, "arena.credit.blame.jugde: unknown key"),
        ({"split": {"judge": function("function")}}, r"a function of \(problem, turns\)"),
        ({"split": {"k": -1}}, "arena.credit.split.k"),
    ],
)
def test_wrong_options_are_refused_on_loading(credit, message):
    with pytest.raises(ArenaError, match=message):
        arena_of(clumsy, credit)


@pytest.mark.parametrize("rule", [{"name": "shapley", "split": {"judge": function("label")}}, {"name": None}])
def test_with_blame_only_a_failure_teaches_through_its_pairs_alone(rule):
    only, beside = (
        train(arena_of(clumsy, rule | {"blame": BY_FUNCTIONS | {"only": only}}), samples=40) for only in (True, False)
    )
    assert any(episode.pairs for episode in only) and any(episode.grade.correct for episode in only)
    for episode, usual in zip(only, beside, strict=True):
        assert [pair.to_json() for pair in episode.pairs] == [pair.to_json() for pair in usual.pairs]
        if episode.grade.correct:
            assert [t.reward for t in episode.training_turns()] == [t.reward for t in usual.training_turns()]
        else:
            assert episode.training_turns() == [t for pair in episode.pairs for t in (pair.chosen, pair.rejected)]
            assert {turn.reward for turn in episode.turns} == {None}


def test_blame_only_spares_a_failure_the_rules_replays():
    blame = BY_FUNCTIONS | {"only": True, "resamples": 0}
    (episode,) = train(arena_of(lambda *_: "slip", {"name": "shapley", "blame": blame}))
    assert episode.cost["generations"] == 4
