"""Conversations as single samples, the batch that ranks share, and the loss among legal moves."""

import numpy as np
import pytest
import torch
from verl.trainer.ppo.core_algos import agg_loss

from benchmarks.tiny_model import tiny_model
from tests.support import train
from tests.test_games import TALKERS, game
from verl_arena import Outcome, Turn
from verl_arena.hydra_config.compose import compose
from verl_arena.models.head import Squash, score
from verl_arena.plugins.targets import LossTokens
from verl_arena.plugins.trainer.batch import balanced, build_batch
from verl_arena.plugins.trainer.options import UpdateOptions
from verl_arena.tools.testing import byte_tokenizer
from verl_arena.training.samples import merge_equal, to_samples


def sample(advantage, prompt=(1,), ids=(3, 2), mask=None, temperature=1.0):
    tokens = {"prompt_ids": list(prompt), "ids": list(ids), "mask": mask or [1] * len(ids)}
    (made,) = to_samples([Turn("solver", "", logprobs=[0.0] * len(ids), temperature=temperature, **tokens)], False)
    made.advantages = np.float32(advantage) * made.mask
    return made


def test_equal_samples_are_merged_with_the_sum_of_their_advantages():
    others = [sample(1, prompt=[9]), sample(2, ids=[3, 9]), sample(3, mask=[1, 0]), sample(4, temperature=0.5)]
    merged = merge_equal([sample(0.5), *others, sample(-2)])
    assert [(row.advantages[0], row.copies) for row in merged] == [(-1.5, 2), (1, 1), (2, 1), (3, 1), (4, 1)]


@pytest.mark.parametrize(("ranks", "multiple", "size"), [(1, 1, 4), (3, 1, 6), (7, 1, 7), (2, 3, 6)])
@pytest.mark.parametrize(("mode", "weight"), [("token-mean", 6 / 12), ("seq-mean-token-mean", 1 / 4)])
def test_the_ranks_get_equally_many_rows_and_padding_weighs_nothing(ranks, multiple, size, mode, weight):
    samples = [sample(1, ids=[2] * 6), sample(0), sample(0), sample(0)]
    rows = balanced(samples, ranks, multiple)
    batch = build_batch(rows)
    assert len(batch) == size
    assert set(samples) <= set(rows)
    loss = agg_loss(batch["advantages"], batch["response_mask"], mode, global_batch_size=4)
    assert float(loss) == pytest.approx(weight)


def test_long_samples_are_spread_over_the_ranks():
    rows = balanced([sample(1, ids=[2] * length) for length in (50, 49, 2, 1)], ranks=2, rows_multiple=1)
    assert [sum(row.tokens for row in share) for share in (rows[:2], rows[2:])] == [51, 51]


@pytest.fixture(scope="module")
def twenty_moves():
    async def long_game(problem, team) -> Outcome:
        for move in range(20):
            for role in team:
                await role.say(f"{move}: {team.rng.randrange(100)}", choices=["left", "low", "right"])
        return Outcome({"first": 1, "second": -1})

    arena = game(long_game, lambda policy, prompt, seed: ["left", "low", "right"][seed % 3], roles=TALKERS, limit=2000)
    turns = [turn for turn in train(arena)[0].training_turns() if turn.role == "first"]
    return arena, turns


def passed(model, samples):
    """Return the logits of padded rows, and the scores of their tokens that carry loss."""
    batch = build_batch(samples)
    batch["temperature"] = torch.full([len(samples)], 0.7)
    tokens = LossTokens.of(batch)
    ids = batch["input_ids"].to_padded_tensor(0)
    targets = tokens.at(tokens.rows * ids.shape[1] + tokens.columns, "cpu")
    return model(ids).logits, score(model, {"input_ids": ids}, targets, Squash(), with_entropy=True)


def gradient(samples):
    """The sampled tokens have advantages that vary, whichever samples they are in."""
    model = tiny_model(byte_tokenizer())
    _, scores = passed(model, samples)
    advantages = torch.arange(len(scores.log_probs)) % 5 - 1.5
    (0.1 * scores.kl_to_uniform.sum() - scores.log_probs @ advantages).backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def test_a_seats_twenty_moves_train_as_its_transcript_with_the_gradient_of_twenty_rows(twenty_moves):
    arena, turns = twenty_moves
    (row,) = to_samples(turns, join=True)
    separate = to_samples(turns, join=False)
    assert row.length == len(arena.chat.encode(turns[-1].messages)) + len(turns[-1].ids)
    assert sum(part.length for part in separate) > 9 * row.length
    joined, apart = gradient([row]), gradient(separate)
    assert (joined - apart).norm() < 1e-4 * apart.norm()


@pytest.mark.parametrize(
    ("override", "joins"),
    [
        ("algorithm.rollout_correction.rollout_is=token", True),
        ("actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-mean", False),
        ("actor_rollout_ref.actor.policy_loss.loss_mode=gspo", False),
        ("algorithm.rollout_correction.rollout_is=sequence", False),
    ],
)
def test_turns_stay_apart_under_a_loss_that_looks_at_whole_rows(override, joins):
    config = compose(["+recipe=grpo", "hardware=cpu", override])
    assert UpdateOptions.from_config(config).joins_turns == joins


def test_a_moves_log_prob_entropy_and_kl_to_uniform_are_those_of_the_legal_tokens():
    held = Turn("first", "", prompt_ids=[5, 6], ids=[9, 8], mask=[0, 1], logprobs=[0, 0], allowed={1: (7, 8, 3)})
    two = Turn("first", "", prompt_ids=[5], ids=[4], mask=[1], logprobs=[0], allowed={0: (4, 2)})
    logits, scores = passed(tiny_model(byte_tokenizer()), to_samples([two, held], join=False))
    for row, position, tokens, chosen in [(1, 2, [7, 8, 3], 1), (0, 0, [4, 2], 0)]:
        odds = (logits[row, position, tokens] / 0.7).softmax(-1)
        expected = [odds[chosen].log(), -(odds * odds.log()).sum(), -(odds * len(tokens)).log().mean()]
        found = [column[row] for column in scores]
        assert torch.allclose(torch.stack(found), torch.stack(expected), atol=1e-6)
