"""TextArena's games that fail, stall, draw from NumPy or call out."""

import asyncio
import socket
from pathlib import Path

import nltk
import numpy
import pytest
import textarena
from textarena.envs.registration import ENV_REGISTRY, EnvSpec

from verl_arena import ArenaError, Problem
from verl_arena.arena import Arena
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.recipes.games import OpenSpiel, TextArena, text_arena_faults
from verl_arena.recipes.games.text_arena import _Table
from verl_arena.tools.testing import Scripted, byte_tokenizer


@pytest.fixture(autouse=True)
def no_look_ups(monkeypatch):
    asked = []

    def refuse(host, *unused, **more):
        asked.append(host)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert asked == []


def table_of(game, seed=0):
    recipe = TextArena(game=game)
    return _Table(recipe._make, len(recipe.seats()), seed)


def play(table, *moves):
    """Repeat the moves to the game's end, and return what the seats were told."""
    told = []
    for turn in range(200):
        told.append("\n".join(table.news()))
        if table.act(moves[turn % len(moves)]):
            return told
    raise AssertionError("The game does not end.")


def episode_of(game, move, *overrides):
    usual = ["+recipe=textarena", "hardware=cpu", "data.max_prompt_length=9000"]
    arena = Arena(
        settings_of(compose([*usual, f"arena.recipe.game={game}", *overrides])), tokenizer := byte_tokenizer()
    )
    arena.sampler = Scripted(lambda *_: move, tokenizer)
    return asyncio.run(arena.train(Problem("", id="p"), 1, 1))[0]


@pytest.mark.parametrize("conversation", [True, False])
def test_countdown_plays(conversation):
    episode = episode_of("Countdown-v0", "[0 1 +]", f"arena.roles.player0.conversation={conversation}")
    assert (len(episode.turns), episode.ending) == (5, None)
    assert 0 < episode.outcomes["player0"] <= 1


@pytest.mark.parametrize("game", ["Countdown-v0", "Cryptarithm-v0", "Slitherlink-v0", "ThreeCardMonte-v0"])
def test_an_invalid_move_gets_its_reason_and_a_number(game):
    table = table_of(game)
    assert "action" in play(table, "Hm.")[1].partition("Reason: ")[2]
    assert table.outcome().ending == "illegal"
    assert 0 <= table.outcome().scores["player0"] < 1


@pytest.mark.parametrize("game", ["Poker-v0", "SantoriniBaseFixed-v0", "PublicGoodsGame-v0", "MarketEntryGame-v0"])
def test_a_seat_cannot_stall_with_invalid_moves(game):
    table = table_of(game)
    assert all(play(table, "Hm."))
    assert table.outcome().ending == "illegal"
    assert table.outcome().scores[f"player{table.to_move}"] == -1


def test_character_conclave_reaches_its_vote():
    table = table_of("CharacterConclave-v0")
    assert any("Please now vote" in text for text in play(table, "[0] " + "a" * 2000, "[1] " + "b" * 2000))


def test_solving_the_fifteen_puzzle_wins():
    table = table_of("FifteenPuzzle-v0")
    table._bare.board[:] = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12], [13, 14, None, 15]]
    assert table.act("[left]")
    assert table.outcome().scores == {"player0": 1}


def test_a_road_wins_at_tak():
    table = table_of("Tak-v0")
    play(table, *(f"[place () {{({row},{column}): [F{row}]}}]" for column in range(4) for row in (0, 1)))
    assert (table.outcome().scores, table.outcome().ending) == ({"player0": 1, "player1": -1}, None)


def test_a_move_on_which_a_game_raises_forfeits():
    with pytest.warns(UserWarning, match="Stratego-v0 raised TypeError on a move"):
        episode = episode_of("Stratego-v0", "[E2 E1]")
    assert (episode.outcomes, episode.ending) == ({"player0": -1, "player1": 1}, "illegal")
    assert len(episode.turns) == 1


def test_a_game_whose_wrappers_fail_is_refused_where_they_are_used():
    assert episode_of("LightsOut-v0-train", "Hm.").ending == "illegal"
    with pytest.raises(ArenaError, match="the wrappers of LightsOut-v0-train fail"):
        episode_of("LightsOut-v0-train", "Hm.", "arena.roles.player0.conversation=false")


class Dice(textarena.Env):
    def reset(self, num_players, seed=None):
        self.state = textarena.SinglePlayerState(num_players, seed)
        self.state.reset()

    def step(self, action):
        print("rolling")
        self.state.set_outcome(numpy.random.random())
        return self.state.step()


def test_a_game_that_draws_from_numpy_is_seeded_and_quiet(monkeypatch, capsys):
    monkeypatch.setitem(ENV_REGISTRY, "Dice", EnvSpec("Dice", Dice, None))
    tables = [table_of("Dice", seed) for seed in (1, 2, 1)]
    before = numpy.random.get_state()
    for table in tables:
        table.act("")
    first, other, again = (table.outcome().scores for table in tables)
    assert first == again != other
    numpy.testing.assert_equal(numpy.random.get_state(), before)
    assert capsys.readouterr().out == ""


def test_every_game_that_cannot_work_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "none")
    folders = {game: text_arena_faults.folder_of(spec.entry_point) for game, spec in ENV_REGISTRY.items()}
    assert set(folders.values()) >= {*text_arena_faults.REFUSED, *text_arena_faults._REPAIRS}
    for game in (game for game, folder in folders.items() if folder in text_arena_faults.REFUSED):
        with pytest.raises(ArenaError, match=f"{game} cannot be played, because"):
            TextArena(game=game).check()


def test_an_openspiel_game_that_lists_no_moves_is_refused():
    with pytest.raises(ArenaError, match="crossword does not list its legal moves"):
        OpenSpiel(game="crossword").check()


def test_no_other_game_calls_a_hosted_model():
    sources = Path(textarena.envs.__file__).parent.glob("*/env.py")
    calling = {path.parent.name for path in sources if "OpenRouter" in path.read_text(encoding="utf-8")}
    assert calling == {name for name, reason in text_arena_faults.REFUSED.items() if "paid" in reason}


def test_a_word_game_without_its_lists_says_how_to_get_them(monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [])
    with pytest.raises(ArenaError, match="Hangman-v0 needs NLTK's word lists. Run: python -m nltk.downloader words"):
        TextArena(game="Hangman-v0").check()
