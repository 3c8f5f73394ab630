"""verl's own timing and throughput metrics, so that a run here can be set beside a plain one."""

from collections.abc import Sequence

import torch
from verl import DataProto
from verl.trainer.ppo.metric_utils import compute_throughout_metrics, compute_timing_metrics

from verl_arena.episode import Episode


def throughput_metrics(episodes: Sequence[Episode], seconds: dict[str, float], ranks: int) -> dict[str, float]:
    """Over the turns that may be trained on. The tokens of replays and judges are in `cost/tokens`."""
    turns = [turn for episode in episodes for turn in episode.training_turns()]
    prompts, responses = sum(len(turn.prompt_ids) for turn in turns), sum(len(turn.ids) for turn in turns)
    # verl only sums these, so one row holds the totals.
    totals = DataProto.from_dict(
        {"prompt_length": torch.tensor([prompts]), "response_length": torch.tensor([responses])},
        meta_info={"global_token_num": [prompts + responses]},
    )
    return compute_timing_metrics(totals, seconds) | compute_throughout_metrics(totals, seconds, ranks)
