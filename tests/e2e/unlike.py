"""The run of `toy/recipe/unlike.yaml`, which several lanes make."""

from tests.e2e.runs import steps
from tests.families import other_tokenizer, save_family


def overrides(tiny, folder):
    other = folder / "llama"
    if not other.exists():
        save_family("llama", other, other_tokenizer(), tie_word_embeddings=True)
    return ["+recipe=unlike", "scale=demo", f"actor_rollout_ref.model.path={tiny}", f"arena.policies.b.model={other}"]


def check_learning(run, gap):
    rows = steps(run)
    assert len(rows) == 12
    assert max(row.get(f"policy/{policy}/logprob_gap", 0) for row in rows for policy in "abc") < gap
    for policy in "abc":
        first, *_, last = (row[f"policy/{policy}/reward"] for row in rows if f"policy/{policy}/reward" in row)
        assert last > max(0.6, first + 0.3), policy
    assert sum("train/against/snapshots/payoff" in row for row in rows) > 4
