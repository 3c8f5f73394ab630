"""The run of `toy/recipe/unlike.yaml`, which several lanes make."""

import torch

from tests.e2e.runs import steps, tensors
from tests.families import other_tokenizer, save_family

RATES, BETAS, DECAY = {"a": 1e-2, "c": 3e-3}, (0.9, 0.99), 0.01


def overrides(tiny, folder):
    other = folder / "llama"
    if not other.exists():
        save_family("llama", other, other_tokenizer(), tie_word_embeddings=True)
    return ["+recipe=unlike", "scale=demo", f"actor_rollout_ref.model.path={tiny}", f"arena.policies.b.model={other}"]


def check_learning(run, gap, least=0.6, gain=0.3):
    rows = steps(run)
    assert len(rows) == 12
    assert max(row.get(f"policy/{policy}/logprob_gap", 0) for row in rows for policy in "abc") < gap
    for policy in "abc":
        first, *_, last = (row[f"policy/{policy}/reward"] for row in rows if f"policy/{policy}/reward" in row)
        assert last > max(least, first + gain), policy
    assert sum("train/against/snapshots/payoff" in row for row in rows) > 4


def check_updates(run):
    """Whatever was sampled, each checkpoint of the adapters that take turns is one step of AdamW from the last."""
    for policy, rate in RATES.items():
        for row in steps(run)[1:]:
            old, new = (tensors(run, step, policy) for step in (row["step"] - 1, row["step"]))
            for name in (name for name in new if name.endswith(".weight")):
                (mean, square, count), before = (
                    [own[f"{name}/{part}"] for part in ("exp_avg", "exp_avg_sq", "step")] for own in (new, old)
                )
                assert count == before[2] + 1
                gradient = (mean - BETAS[0] * before[0]) / (1 - BETAS[0])
                torch.testing.assert_close(square, before[1].lerp(gradient**2, 1 - BETAS[1]), rtol=1e-3, atol=1e-12)
                move = mean / (1 - BETAS[0] ** count) / ((square / (1 - BETAS[1] ** count)).sqrt() + 1e-8)
                torch.testing.assert_close(new[name], old[name] * (1 - rate * DECAY) - rate * move, rtol=0, atol=1e-6)
