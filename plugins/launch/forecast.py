"""How many generations a step of a prepared run will take."""

import math

from verl_arena.errors import ArenaError
from verl_arena.plugins.launch.preflight import Plan
from verl_arena.plugins.launch.rehearsal import generations_an_episode
from verl_arena.rollout.command import Command


def generation_lines(plan: Plan) -> list[str]:
    if any(line.startswith("generations") for line in plan.header):
        return []  # The recipe has counted its own.
    if isinstance(plan.arena.workflow, Command):
        return ["generations unknown, because the workflow is an external command. verl-arena try runs it once"]
    if not plan.train:
        return ["generations unknown, because the recipe generates its problems during training"]
    try:
        each = generations_an_episode(plan.arena, plan.train[0])
    except ArenaError as error:
        return [f"generations unknown, because a dry run with placeholder answers did not finish: {error}"]
    settings = plan.arena.settings
    episodes = plan.loop.batch_size * settings.samples
    own_filter = plan.loop.filter_groups
    if own_filter and own_filter.batch_size:
        episodes = math.ceil(plan.loop.batch_size / own_filter.batch_size) * own_filter.batch_size * settings.samples
    return [
        f"generations {'at least' if own_filter else 'about'} {episodes * each:,.0f} per step ({each:.3g} per "
        f"episode, including replays and judges), each of up to {settings.sampling.max_tokens:,} tokens"
    ]
