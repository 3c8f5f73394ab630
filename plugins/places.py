"""An earlier name, until its users have moved to `placement`."""

from verl_arena.plugins.placement import Placement
from verl_arena.plugins.resources import Needs, pools_of


def Places(config, hosts, say, while_waiting):
    return Placement(Needs(pools_of(config, hosts), 0, config.arena.resource_timeout), say, while_waiting)
