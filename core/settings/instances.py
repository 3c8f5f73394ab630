"""Which model instances a run has to load."""

from collections.abc import Iterator

from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.settings.seats import SCORER, ModelInstance
from verl_arena.types.match import BASE


def needed_instances(settings: Settings, game: GameSettings | None) -> list[ModelInstance]:
    """Return the instances that training needs. The first is trained, and is on the run's GPUs if any is."""
    table, league = settings.seat_table, settings.arena.league
    policies = [table[name] for name in settings.policies]
    needed = [*(seat.instance for seat in policies), *frozen_instances(settings, game)]
    if league and league.opponents.get(BASE):
        needed += (seat.base for seat in policies)
    if settings.snapshots_held:
        needed += table.snapshot_instances.values()
    needed.append(table.instances.get(SCORER))
    distinct = {instance.name: instance for instance in needed if instance}
    return sorted(distinct.values(), key=lambda instance: (not instance.ranks, bool(instance.gpus)))


def frozen_instances(settings: Settings, game: GameSettings | None) -> Iterator[ModelInstance]:
    """Yield the untrained models that may have to answer: in a role, as a judge, as a baseline or as a rival."""
    table = settings.seat_table
    for role, seats in table.rotations.items():
        yield from (seat.base for seat in seats if seat.instance and not seat.policy)
        if settings.seats[role].baseline == BASE:
            yield from (seat.base for seat in seats)
    if game and BASE in game.rivals and len(settings.learning_roles) > 1:
        yield from (table[name].base for name in settings.policies)
