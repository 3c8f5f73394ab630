"""Earlier names, until their users have moved to `seats` and `instances`."""

from verl_arena.samplers.router import Router as Router
from verl_arena.settings.instances import frozen_instances
from verl_arena.settings.seats import ModelInstance

Host = ModelInstance


def frozen_speakers(settings, game):
    return (instance.name for instance in frozen_instances(settings, game))
