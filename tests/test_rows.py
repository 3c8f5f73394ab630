"""A seat's advantage, conversations as single rows, and the loss among legal moves."""

import copy

import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict

from benchmarks.tiny_model import tiny_model
from tests.support import train
from tests.test_games import TALKERS, game
from verl_arena import Outcome, Turn
from verl_arena.plugins.cpu.jagged import jagged
from verl_arena.plugins.moves import Forks, fork_cell
from verl_arena.plugins.names import FORKS, UNEVENNESS
from verl_arena.plugins.trainer.rows import Row, as_rows, estimate, needs_rows
from verl_arena.tools.testing import byte_tokenizer

CONFIG = OmegaConf.create(
    {
        "algorithm": {
            "adv_estimator": "arena_grpo",
            "norm_adv_by_std_in_grpo": False,
            "use_kl_in_reward": False,
            "rollout_correction": None,
        },
        "actor_rollout_ref": {"actor": {"loss_agg_mode": "token-mean", "policy_loss": {"loss_mode": "vanilla"}}},
    }
)


def changed(key, value):
    config = copy.deepcopy(CONFIG)
    OmegaConf.update(config, key, value)
    return config


@pytest.mark.parametrize(("estimator", "size"), [("arena_grpo", 1), ("grpo", 1), ("rloo", 2)])
def test_a_seat_counts_once_in_its_group_however_long_it_played(estimator, size):
    seats = [("long", 1.0)] * 9 + [("short", -1.0)]
    turns = [Turn("first", "", group="g", seat=seat, reward=reward) for seat, reward in seats]
    estimate(turns, changed("algorithm.adv_estimator", estimator).algorithm)
    assert [turn.advantage for turn in turns] == [size] * 9 + [-size]


@pytest.fixture(scope="module")
def twenty_moves():
    async def long_game(problem, team) -> Outcome:
        for move in range(20):
            for role in team:
                await role.say(f"{move}: {team.rng.randrange(100)}", choices=["left", "low", "right"])
        return Outcome({"first": 1, "second": -1})

    arena = game(long_game, lambda policy, prompt, seed: ["left", "low", "right"][seed % 3], roles=TALKERS, limit=2000)
    turns = [turn for turn in train(arena)[0].training_turns() if turn.role == "first"]
    for place, turn in enumerate(turns):
        turn.advantage = place % 5 - 1.5
    return arena, turns


def passed(model, rows):
    """What the engine gives the loss, for rows that are padded."""
    ids = [row.prompt_ids + row.ids for row in rows]
    columns = {
        "input_ids": ids,
        "responses": [row.ids for row in rows],
        FORKS: [fork_cell(row.allowed) for row in rows],
    }
    batch = TensorDict({name: jagged(own) for name, own in columns.items()}, batch_size=len(rows))
    batch["temperature"] = torch.full([len(rows)], 0.7)
    logits = model(batch["input_ids"].to_padded_tensor(0)).logits
    forks = Forks.of(batch)
    blank = torch.zeros_like(batch["input_ids"]).float()
    legal = forks.legal_logits(logits, forks.rows, forks.positions)
    return logits, forks.renormalise({"log_probs": blank, "entropy": blank}, legal, batch)


def gradient(rows):
    model = tiny_model(byte_tokenizer())
    _, outputs = passed(model, rows)
    loss = 0.1 * outputs[UNEVENNESS].values().sum()
    for row, log_probs in zip(rows, outputs["log_probs"].unbind(), strict=True):
        loss -= log_probs[len(row.prompt_ids) - 1 : -1] @ torch.tensor(row.advantages)
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def test_a_seats_twenty_moves_train_as_its_transcript_with_the_gradient_of_twenty_rows(twenty_moves):
    arena, turns = twenty_moves
    (row,) = as_rows(turns, CONFIG)
    transcript = len(arena.chat.encode(turns[-1].messages)) + len(turns[-1].ids)
    assert needs_rows(turns, CONFIG) and len(row.prompt_ids + row.ids) == transcript
    assert sum(len(turn.prompt_ids + turn.ids) for turn in turns) > 9 * transcript
    joined, apart = gradient([row]), gradient(list(map(Row.of, turns)))
    assert (joined - apart).norm() < 1e-4 * apart.norm()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("actor_rollout_ref.actor.loss_agg_mode", "seq-mean-token-mean"),
        ("actor_rollout_ref.actor.policy_loss.loss_mode", "gspo"),
        ("algorithm.rollout_correction", {"rollout_is": "sequence"}),
    ],
)
def test_turns_stay_apart_under_a_loss_that_looks_at_whole_rows(twenty_moves, key, value):
    assert len(as_rows(twenty_moves[1], changed(key, value))) == 20


def test_a_moves_log_prob_entropy_and_unevenness_are_those_of_the_legal_tokens():
    held = Turn("first", "", prompt_ids=[5, 6], ids=[9, 8], mask=[0, 1], logprobs=[0, 0], allowed={1: (7, 8, 3)})
    two = Turn("first", "", prompt_ids=[5], ids=[4], mask=[1], logprobs=[0], allowed={0: (4, 2)})
    logits, outputs = passed(tiny_model(byte_tokenizer()), [two, held])
    for row, position, tokens, chosen in [(1, 2, [7, 8, 3], 1), (0, 0, [4, 2], 0)]:
        odds = (logits[row, position, tokens] / 0.7).softmax(-1)
        expected = [odds[chosen].log(), -(odds * odds.log()).sum(), -(odds * len(tokens)).log().mean()]
        found = [outputs[name].unbind()[row][position] for name in ("log_probs", "entropy", UNEVENNESS)]
        assert torch.allclose(torch.stack(found), torch.stack(expected), atol=1e-6)
