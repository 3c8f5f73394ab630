"""Games on scripted answers: payoffs, legal moves, conversations, early endings and what each seat may know."""

import asyncio
import math
import random
import re
from collections import Counter

import pytest

from tests.support import PROBLEM, json_server, scripted_arena, settings, train
from verl_arena import ArenaError, IllegalMove, Outcome, Problem
from verl_arena.results import console
from verl_arena.results.metrics import training_metrics, validation_metrics
from verl_arena.results.validation_lines import validation_lines
from verl_arena.rollout.moves import Moves
from verl_arena.storage.run_folder import RunFolder
from verl_arena.text.chat import Chat
from verl_arena.text.verdicts import read_move
from verl_arena.tools.testing import byte_tokenizer
from verl_arena.types.match import Match

ROLES = {"first": {"policy": "a"}, "second": {"policy": "b"}}
TALKERS = {name: {**role, "conversation": True} for name, role in ROLES.items()}


async def higher(problem, team) -> Outcome:
    picks = [int((await role.say("Pick.", choices=["1", "10", "12"])).text) for role in team]
    return Outcome({"first": 5.0 * (picks[0] - picks[1]), "second": 5.0 * (picks[1] - picks[0])})


async def secrets(problem, team) -> Outcome:
    own = {role.name: f"secret-{role.name}-{team.rng.randrange(10**9)}" for role in team}
    for _ in range(3):
        for role in team:
            await role.say(f"Only you know {own[role.name]}.")
    return Outcome({"first": 1, "second": -1})


async def endless(problem, team) -> Outcome:
    while True:
        await team.first.say("Again.")


def by_policy(policy, prompt, seed):
    return {"a": "12", "b": "1"}.get(policy, "10")


def cautious(messages, choices, rng, pick=0):
    return choices[pick]


def game(workflow=higher, script=by_policy, **arena):
    arena.setdefault("roles", ROLES)
    own = settings(workflow={"name": f"{__name__}.higher"}, **arena)
    return scripted_arena(script, own, workflow)


def test_each_seat_is_paid_its_own_payoff_on_any_scale_and_nothing_is_graded():
    (episode,) = train(game())
    assert episode.outcomes == {"first": 55, "second": -55}
    assert [(turn.text, turn.reward) for turn in episode.turns] == [("12", 55), ("1", -55)]
    assert episode.cost["gradings"] == 0 and episode.to_json()["outcomes"] == episode.outcomes


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"first": 1}, "no payoff for the second"),
        ({"first": 1, "secnod": 1}, "Did you mean 'second'"),
        ({"first": math.nan, "second": 1}, "not a finite number"),
        ({"first": "1", "second": 1}, "not a finite number"),
    ],
)
def test_a_faulty_outcome_is_named(scores, message):
    async def faulty(problem, team) -> Outcome:
        await team.second.say()
        return Outcome(scores)

    with pytest.raises(ArenaError, match=message):
        train(game(faulty))


def test_chance_differs_by_sample_and_step_and_is_the_same_in_a_rerun():
    def draws(step):
        return [episode.turns[0].messages[0]["content"] for episode in train(game(secrets), samples=3, step=step)]

    assert draws(1) == draws(1) and len({*draws(1), *draws(2)}) == 6


def test_only_the_tokens_that_were_a_choice_carry_loss_and_each_lists_what_was_allowed():
    chat = Chat(byte_tokenizer())
    zero, one, two = (chat.encode_text(digit)[0] for digit in "012")
    twelve, lone = train(game())[0].turns
    assert (twelve.ids, twelve.mask, twelve.allowed) == ([one, two], [0, 1], {1: (chat.end_id, zero, two)})
    assert (lone.ids, lone.mask) == ([one, chat.end_id], [0, 1])


def test_moves_are_drawn_at_the_odds_that_are_reported():
    chat, rng = Chat(byte_tokenizer()), random.Random(0)
    moves = Moves(chat, ["go", "go left", "go low", "stop"])

    async def draw(said, allowed):
        weights = [1 + token % 5 for token in allowed]
        (place,) = rng.choices(range(len(allowed)), weights)
        return allowed[place], math.log(weights[place] / sum(weights))

    async def picks():
        return [await moves.pick(draw) for _ in range(4000)]

    odds, drawn = asyncio.run(moves.odds(draw)), asyncio.run(picks())
    assert {move: n / 4000 for move, n in Counter(move for move, _, _ in drawn).items()} == pytest.approx(
        odds, abs=0.03
    )
    assert {move: math.exp(sum(f.logprob for f in forks)) for move, _, forks in drawn} == pytest.approx(odds)


def test_a_forced_move_costs_nothing_and_is_not_trained_on():
    async def forced(problem, team) -> Outcome:
        await team.first.say("Pick.", choices=["pass"])
        return Outcome({"first": 0, "second": 0})

    (episode,) = train(game(forced))
    assert (episode.final.text, episode.training_turns(), episode.cost["tokens"]) == ("pass", [], 0)


@pytest.mark.parametrize(
    ("choices", "message"),
    [([], "one or more"), (["a", "a"], "'a' twice"), ([1, 2], "texts"), (["a", "b" * 65], "max_response_length")],
)
def test_faulty_choices_are_named(choices, message):
    async def faulty(problem, team) -> Outcome:
        await team.first.say("Pick.", choices=choices)

    with pytest.raises(ArenaError, match=message):
        train(game(faulty))


@pytest.mark.parametrize(
    ("said", "move"),
    [
        ("raise", "raise"),
        ("I will RAISE 10.", "raise 10"),
        ("<think>fold?</think>raise", "raise"),
        ("fold or raise", None),
        ("unfolded", None),
    ],
)
def test_an_endpoints_move_is_read_only_if_it_is_clear(said, move):
    assert read_move(said, ["fold", "raise", "raise 10"]) == move


def test_an_illegal_move_forfeits_that_game_and_is_counted():
    async def strict(problem, team) -> Outcome:
        raise IllegalMove(await team.second.say("Move."))

    (episode,) = train(game(strict, game={"forfeit": [-3, 2]}))
    assert (episode.outcomes, episode.final.reward) == ({"first": 2, "second": -3}, -3)
    row = training_metrics([episode])
    assert (row["count/illegal_moves"], row["count/unscored_episodes"]) == (1, 0)
    assert "illegal move" in dict(console.warnings(row))["count/illegal_moves"]


@pytest.mark.parametrize(("said", "payoffs"), [("I pick 10.", [10, -10]), ("I resign", [1, -1])])
def test_an_endpoint_opponent_is_told_the_moves_and_may_forfeit(said, payoffs):
    asked = []

    def answer(request):
        asked.append(request.json["messages"][-1]["content"])
        return {"choices": [{"message": {"content": said}}]}

    with json_server(answer) as url:
        arena = game(game={"players": {"far": {"endpoint": {"url": url, "model": "m"}}}})
        (episode,) = asyncio.run(arena.train(PROBLEM, 1, 1, match=Match("first", "far")))
    assert list(episode.outcomes.values()) == payoffs and asked[0].endswith("one of: 1, 10, 12")
    assert [turn.role for turn in episode.training_turns()] == ["first"]


@pytest.mark.parametrize(("roles", "turns"), [(ROLES, 30), (TALKERS, 5)])
def test_a_game_that_passes_the_limit_on_turns_or_on_a_prompt_ends_with_the_stated_payoff(roles, turns):
    (episode,) = train(game(endless, roles=roles, max_turns=30, limit=65, game={"overlong": -0.5}))
    assert (episode.outcomes, len(episode.turns)) == ({"first": -0.5, "second": -0.5}, turns)
    assert training_metrics([episode])["count/overlong_games"] == 1


@pytest.mark.parametrize(("keys", "payoff"), [({}, -1), ({"forfeit": [-50, 50]}, -50)])
def test_by_default_stalling_pays_what_a_forfeit_does(keys, payoff):
    (episode,) = train(game(endless, max_turns=3, game=keys))
    assert episode.rewards == {"first": payoff, "second": payoff}


def test_a_first_prompt_that_does_not_fit_is_held_against_no_seat():
    (episode,) = asyncio.run(game(limit=3).train(PROBLEM, 1, 1))
    assert "max_prompt_length=3" in episode.failure.message
    assert not episode.rewards


@pytest.mark.parametrize("rule", ["shared", "leave_one_out"])
def test_a_trained_seat_that_does_not_speak_needs_no_payoff(rule):
    async def walkover(problem, team) -> Outcome:
        return Outcome({"first": len((await team.first.say()).text)})

    (episode,) = train(game(walkover, credit={"name": rule}))
    assert [turn.reward for turn in episode.turns] == [2]
    assert training_metrics([episode])["train/seat/first/payoff"] == 2


@pytest.mark.parametrize(
    ("declared", "is_game"),
    [
        ("va.Outcome", True),
        ("'va.Outcome'", True),
        ("Ended", True),
        ("for_type_checkers.Outcome", True),
        ("va.Turn", False),
        ("for_type_checkers.Turn", False),
    ],
)
def test_a_workflow_is_a_game_however_it_spells_outcome(tmp_path, declared, is_game):
    imports = "import verl_arena as va\nfrom verl_arena import Outcome as Ended\n"
    (tmp_path / "mine.py").write_text(f"{imports}async def play(problem, team) -> {declared!r}: ...")
    own = settings(roles=ROLES, workflow={"path": str(tmp_path / "mine.py"), "name": "play"})
    assert bool(scripted_arena(by_policy, own).game) == is_game


def test_a_conversation_has_the_tokens_that_the_template_gives_its_messages():
    roles = {name: {**role, "system": "Be brief.", "examples": [["?", "!"]]} for name, role in TALKERS.items()}
    arena = game(secrets, lambda policy, prompt, seed: "yes<|end|>" if seed % 2 else "cut <b>", roles=roles)
    (episode,) = train(arena)
    assert all(turn.prompt_ids == arena.chat.encode(turn.messages) for turn in episode.turns)
    assert [message["role"] for message in episode.final.messages] == ["system", *["user", "assistant"] * 3, "user"]


@pytest.mark.parametrize("baseline", ["empty", "base"])
@pytest.mark.parametrize("roles", [ROLES, TALKERS], ids=["fresh", "conversation"])
def test_no_seats_prompt_holds_anothers_private_text_in_replays_either(roles, baseline):
    def blurt(policy, prompt, seed):
        return "I know " + re.findall(r"secret-\S+", prompt)[-1]

    roles = {name: {**role, "baseline": baseline} for name, role in roles.items()}
    arena = game(secrets, blurt, roles=roles, credit={"name": "leave_one_out"})
    (episode,) = train(arena)
    assert len(arena.sampler.calls) == (12 if baseline == "base" else 6)
    known = [set(re.findall(r"secret-\w+-\d+", call["prompt"])) for call in arena.sampler.calls]
    assert {len(own) for own in known} == {1} and len(set.union(*known)) == 2


@pytest.mark.parametrize(
    ("arena", "message"),
    [
        ({"roles": {**ROLES, "second": {"policy": "b", "baseline": "pass_on"}}}, "second.baseline=pass_on"),
        ({"credit": {"name": "shapley"}}, "name=shapley needs one score"),
        ({"credit": {"name": "first_error", "blame": {"judge": {"rollouts": 4}}}}, "name=first_error"),
        ({"credit": {"success_only": True}}, "credit.success_only"),
        ({"branching": "best"}, "arena.branching"),
        ({"credit": {"group_by": "turn"}, "game": {"baseline": "state"}}, "group_by and arena.game.baseline"),
        ({"game": {"rivals": ["randon"]}}, "Did you mean 'random'"),
        ({"game": {"players": {"a": {"name": f"{__name__}.cautious"}}}}, "players.a: choose a name"),
        ({"league": {"opponents": {"snapshots": 1}}}, "set `every`"),
        ({"league": {"opponents": {"nobody": 1}}}, "opponents: 'nobody'"),
    ],
)
def test_what_cannot_work_in_a_game_is_refused_by_name_before_it_is_played(arena, message):
    with pytest.raises(ArenaError, match=message):
        game(**arena)


def test_leave_one_out_pays_a_seat_what_it_earns_over_its_baseline():
    roles = {name: {**role, "baseline": "base"} for name, role in ROLES.items()}
    (episode,) = train(game(roles=roles, credit={"name": "leave_one_out"}))
    assert [turn.reward for turn in episode.turns] == [55 - 45, -55 + 10]


def test_a_group_is_a_role_on_one_problem_or_all_who_had_one_prompt_and_opponent():
    async def dealt(problem, team) -> Outcome:
        for _ in range(team.rng.randint(1, 3)):
            await team.first.say(team.rng.choice("xy"))
        return Outcome({"first": 1, "second": 0})

    def groups(baseline):
        arena = game(dealt, game={"baseline": baseline})
        games = [(Problem("", id="p"), None), (Problem("", id="q"), None), (PROBLEM, Match("first", "base"))]
        episodes = [e for problem, match in games for e in asyncio.run(arena.train(problem, 8, 1, match=match))]
        return Counter(turn.group for episode in episodes for turn in episode.turns)

    assert groups("role").keys() == {"p/first", "q/first"} and len(groups("state")) == 2 * 2


async def tipped(problem, team):
    (await team.first.say()).pay(tip=0.25, score=2)
    return await team.second.say()


async def flat_rate(play):
    for turn in play.episode.turns:
        turn.pay(flat=1)


@pytest.mark.parametrize("rule", [None, "shared", "winner_take_all"])
def test_what_a_workflow_pays_is_added_to_a_built_in_rules_reward(rule):
    own = settings(roles=ROLES, workflow={"name": f"{__name__}.tipped"}, credit={"name": rule})
    (episode,) = train(scripted_arena(lambda policy, prompt, seed: "#### 7", own))
    assert episode.turns[0].parts == {"tip": 0.25, "score": 2 if rule == "winner_take_all" else 3}
    assert "count/replaced_rewards" not in training_metrics([episode])


def test_a_users_rule_that_replaces_what_a_workflow_paid_gets_a_warning():
    own = settings(roles=ROLES, workflow={"name": f"{__name__}.tipped"}, credit={"name": f"{__name__}.flat_rate"})
    episodes = train(scripted_arena(by_policy, own))
    assert episodes[0].turns[0].reward == 1
    assert dict(console.warnings(training_metrics(episodes)))["count/replaced_rewards"].startswith("1 rewards")


def test_in_a_game_all_of_a_seats_turns_share_what_one_was_paid():
    async def fined(problem, team) -> Outcome:
        (await team.first.say("One.")).pay(fine=-0.5)
        await team.first.say("Two.")
        await team.second.say("Three.")
        return Outcome({"first": 2, "second": -2})

    assert [turn.reward for turn in train(game(fined))[0].turns] == [1.5, 1.5, -2]


def test_the_console_shows_payoffs_and_wins_by_seat_and_opponent(tmp_path):
    arena = game(game={"players": {"shy": {"name": f"{__name__}.cautious", "pick": 1}}})
    matches = [None, Match("first", "shy"), Match("second", "shy")]
    episodes = [
        e for m in matches for e in asyncio.run(arena.validate(PROBLEM, 1, {"first": "a", "second": "b"}, match=m))
    ]
    row = {"step": 3, **validation_metrics(episodes)}
    assert (row["val/payoff"], row["val/win"]) == ((10 - 45) / 2, 0.5)
    RunFolder(tmp_path).write_episodes("val", 3, episodes)
    assert validation_lines(RunFolder(tmp_path), row) == [
        "validation at step 3: val/payoff -17.500 [no spread] | first +55.00 (won 100%), second -55.00 (won 0%) | "
        "against shy: first +10.00 (won 100%), second -45.00 (won 0%)"
    ]
