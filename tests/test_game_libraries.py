"""The adapters for OpenSpiel, TextArena and reasoning-gym, on the real libraries."""

import asyncio
import inspect
import json
import math
import random
import re
from dataclasses import asdict

import pytest
from reasoning_gym.factory import DATASETS

from verl_arena import ArenaError, Problem, read_problems
from verl_arena.arena import Arena
from verl_arena.data.gym import SYMBOLIC
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.reward_fns import gym
from verl_arena.tools.testing import Scripted, byte_tokenizer
from verl_arena.types.sampling import Completion

ROOM = ["hardware=cpu", "data.max_prompt_length=100000", "data.max_response_length=200", "arena.max_turns=1000"]


class Even:
    """Picks evenly among the allowed tokens, or always the last."""

    def __init__(self, last=False):
        self.last = last

    async def generate(self, policy, prompt_ids, sampling, seed):
        allowed = sampling.allowed[-1:] if self.last else sampling.allowed
        return Completion([random.Random(seed).choice(allowed)], [-math.log(len(allowed))], truncated=False)


def arena_of(recipe, *overrides, script=None):
    arena = Arena(settings_of(compose([f"+recipe={recipe}", *ROOM, *overrides])), tokenizer := byte_tokenizer())
    arena.sampler = Scripted(script, tokenizer) if script else Even()
    return arena


def play_twice(arena):
    """Games that run side by side must not disturb each other's chance."""
    first, again = ([e.to_json() for e in asyncio.run(arena.train(Problem("", id="p"), n, 1))] for n in (4, 2))
    assert first[:2] == again
    return first


@pytest.mark.parametrize(
    ("name", "seats"),
    [
        *(
            (name, 2)
            for name in ("tic_tac_toe", "connect_four", "nim", "liars_dice", "pig(winscore=10)", "phantom_ttt")
        ),
        *((name, 2) for name in ("hex(board_size=4)", "goofspiel(num_cards=4)", "matrix_rps", "negotiation")),
        ("leduc_poker(players=3)", 3),
        ("blackjack", 1),
    ],
)
def test_an_openspiel_game_plays_to_its_end(name, seats):
    for episode in play_twice(arena_of("openspiel", f"arena.recipe.game='{name}'")):
        assert (len(episode["outcomes"]), episode["ending"]) == (seats, None)


def test_exploitability_is_that_of_uniform_play_and_of_always_betting():
    arena = arena_of("kuhn")
    assert asyncio.run(arena.probe(arena.settings.seating(0))) == {"exploitability": pytest.approx(11 / 24)}
    arena.sampler = Even(last=True)
    assert asyncio.run(arena.probe(arena.settings.seating(0))) == {"exploitability": pytest.approx(1 / 3)}


@pytest.mark.parametrize("recipe", [["kuhn"], ["openspiel", "arena.recipe.game=kuhn_poker"]])
def test_a_poker_players_prompt_depends_on_its_own_card_and_the_bets_alone(recipe):
    episodes = asyncio.run(arena_of(*recipe).train(Problem("", id="p"), 300, 1))
    assert len({str(turn.messages) for episode in episodes for turn in episode.turns}) == 12


def test_the_second_of_two_who_move_at_once_is_not_shown_the_firsts_move():
    episodes = asyncio.run(arena_of("openspiel", "arena.recipe.game=matrix_rps").train(Problem("", id="p"), 30, 1))
    assert len({episode.turns[0].text for episode in episodes}) == 3
    assert len({str(episode.turns[1].messages) for episode in episodes}) == 1


TEXT_MOVES = {
    "TicTacToe-v0": [f"[{n}]" for n in range(9)],
    "ConnectFour-v0": [f"[col {n}]" for n in range(7)],
    "Nim-v0": [f"[{pile} 1]" for pile in range(3)],
    "KuhnPoker-v0": ["[check]", "[bet]", "[call]", "[fold]"],
    "PigDice-v0-short": ["[roll]", "[roll]", "[hold]"],
    "IteratedRockPaperScissors-v0": ["[rock]", "[paper]", "[scissors]"],
    "IteratedMatchingPennies-v0": ["[heads]", "[tails]"],
    "IteratedPrisonersDilemma-v0": ["[Cooperate]", "[Defect]"],
    "WildTicTacToe-v0": [f"[{mark} {n}]" for mark in "XO" for n in range(9)],
    "IteratedTwoThirdsAverage-v0": ["[10]", "[50]"],
    "GuessTheNumber-v0": [f"[{n}]" for n in range(1, 21)],
}


@pytest.mark.parametrize("name", TEXT_MOVES)
def test_a_textarena_game_plays_to_its_end_and_no_seat_sees_anothers_reasoning(name):
    def script(policy, prompt, seed):
        return f"<think>plan-{seed}</think>{random.Random(seed).choice(TEXT_MOVES[name])}"

    arena = arena_of("textarena", f"arena.recipe.game={name}", script=script)
    play_twice(arena)
    episodes = asyncio.run(arena.train(Problem("", id="p"), 10, 1))
    assert {episode.ending for episode in episodes} - {"illegal"} == {None}
    told = [m["content"] for e in episodes for turn in e.turns for m in turn.messages if m["role"] == "user"]
    assert not any("plan-" in text for text in told)


@pytest.mark.parametrize("conversation", [True, False])
def test_tictactoe_is_held_to_the_free_squares(conversation):
    for episode in play_twice(arena_of("tictactoe", f"arena.roles.player0.conversation={conversation}")):
        moves = [turn["text"] for turn in episode["turns"]]
        assert episode["ending"] is None and 5 <= len(moves) == len(set(moves))


def test_textarenas_own_rule_on_invalid_moves_ends_a_game_that_is_counted():
    (episode, *_) = play_twice(arena_of("textarena", script=lambda policy, prompt, seed: "Hm."))
    assert (episode["outcomes"], episode["ending"]) == ({"player0": -1, "player1": 1}, "illegal")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["openspiel", "arena.recipe.game=kuhn_pokr"], "Similar names: kuhn_poker"),
        (["openspiel", "arena.recipe.game='nim(piles=1)'"], "Unknown parameter"),
        (["openspiel", "arena.recipe.game=chess", "arena.recipe.exploitability=true"], "more states than the limit"),
        (["openspiel", "+arena.roles.dealer.policy=a"], "dealer has no seat"),
        (["textarena", "arena.recipe.game=TicTacToe"], "Similar names: TicTacToe-v0"),
        (["textarena", "arena.recipe.players=3"], "TicTacToe-v0 refuses 3"),
    ],
)
def test_a_faulty_game_is_named(overrides, message):
    with pytest.raises(ArenaError, match=message):
        arena_of(*overrides)


def score(problem, answer):
    stored = json.loads(json.dumps(asdict(problem)))
    return gym.compute_score(stored["source"], answer, stored["answer"], stored["extra"])["score"]


@pytest.mark.parametrize("task", ["chain_sum", "leg_counting", "knights_knaves", "sudoku", *gym.HARMLESS])
def test_a_gym_task_is_scored_by_its_own_scorer(task):
    for problem in read_problems(f"gym:{task}?size=3"):
        assert score(problem, f"<think>Hm.</think>So <answer>{problem.answer}</answer>") == 1
        assert score(problem, "<answer>-77</answer>") < 0.5


def test_a_gym_scorer_takes_other_right_answers_and_the_options_are_used():
    (problem,) = read_problems("gym:countdown?size=1&min_numbers=4&max_numbers=4")
    assert len(problem.extra["metadata"]["numbers"]) == 4 and score(problem, rf"\boxed{{(({problem.answer}))}}") == 1


@pytest.mark.parametrize("task", gym.HARMLESS)
def test_a_models_answer_is_never_run_as_code(task, tmp_path):
    (problem,) = read_problems(f"gym:{task}?size=1")
    assert score(problem, f"open({str(tmp_path / 'ran')!r}, 'w')") == score(problem, "9**9**9**9") == 0
    assert not (tmp_path / "ran").exists()


def test_every_scorer_that_runs_an_answer_is_guarded_or_refused():
    runs_it = re.compile(r"(?<!literal_)\b(eval|exec|sympify|parse_expr)\(answer")
    found = {name for name, (kind, _) in DATASETS.items() if runs_it.search(inspect.getsource(inspect.getmodule(kind)))}
    assert found == {*gym.HARMLESS, *SYMBOLIC}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gym:chain_summ", "Did you mean 'chain_sum'"),
        ("gym:chain_sum?terms=2", "terms"),
        ("gym:chain_sum?size", "KEY=VALUE"),
        ("gym:chain_sum?min_terms=9&max_terms=2", "min_terms"),
        ("gym:simple_integration", "runs the answer as code"),
    ],
)
def test_a_faulty_gym_source_is_named(spec, message):
    with pytest.raises(ArenaError, match=message):
        read_problems(spec)
