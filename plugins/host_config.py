"""Earlier names, until their users have moved to `instance_config`."""

from verl_arena.plugins.instance_config import INSTANCES, instance_config, instances_in

HOSTS, host_config, hosts_in = INSTANCES, instance_config, instances_in
