"""The copies of models that a run holds, and which of them answers for whom."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from verl_arena.errors import ArenaError
from verl_arena.models.settings import ModelSettings
from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.types.match import BASE, SNAPSHOT_MARK, is_base
from verl_arena.types.sampling import Completion, Sampler, Sampling


@dataclass(frozen=True)
class Host:
    """A base with its adapters, a policy with all weights trained, or that policy's snapshots, one at a time."""

    name: str
    """As in `base`, `base:critic`, `a` and `a@`."""
    model: ModelSettings
    key: str
    """The config key that names the model."""
    ranks: dict[str, int] = field(default_factory=dict)
    """Of the policies that are trained on it."""
    gpus: int | None = None
    """Its own. With None it takes turns on the run's."""

    @property
    def rank(self) -> int:
        return max(self.ranks.values(), default=0)

    @property
    def is_replaceable(self) -> bool:
        """Whether its samplers get whole new weights."""
        return not is_base(self.name)


def all_hosts(settings: Settings) -> dict[str, Host]:
    """By name, needed or not."""
    hosts = {}
    for base, (key, model) in settings.bases.items():
        policies = [name for name in settings.policies if host_name(settings, name) == base]
        ranks = {name: settings.rank_of(name) for name in policies}
        hosts[base] = Host(base, model, key, ranks, _gpus_of(settings, base, policies))
    for name in filter(settings.trains_all_weights, settings.policies):
        key, model = settings.bases[settings.base_of(name)]
        hosts[name] = Host(name, model, key, {name: 0}, settings.policies[name].gpus)
        hosts[name + SNAPSHOT_MARK] = Host(name + SNAPSHOT_MARK, model, key)
    return hosts


def needed_hosts(settings: Settings, game: GameSettings | None) -> list[Host]:
    """For training. The first is trained, and on the run's GPUs if any is."""
    speakers = [*settings.policies, *frozen_speakers(settings, game)]
    league = settings.arena.league
    if league and league.opponents.get(BASE):
        speakers += map(settings.base_of, settings.policies)
    if settings.snapshots_held:
        speakers += (policy + SNAPSHOT_MARK for policy in settings.policies)
    hosts = all_hosts(settings)
    needed = [hosts[name] for name in dict.fromkeys(host_name(settings, speaker) for speaker in speakers)]
    return sorted(needed, key=lambda host: (not host.ranks, bool(host.gpus)))


def frozen_speakers(settings: Settings, game: GameSettings | None) -> Iterator[str]:
    """The bases that may be asked: in their own roles, as judges, as baselines and as rivals."""
    for role, seat in settings.seats.items():
        if not seat.endpoint and BASE in seat.rotation:
            yield settings.base_in(role)
        if seat.baseline == BASE:
            yield from (settings.base_of(settings.occupant(role, policy)) for policy in seat.rotation)
    if game and BASE in game.rivals and len(settings.learning_roles) > 1:
        yield from map(settings.base_of, settings.policies)


def host_name(settings: Settings, speaker: str) -> str:
    """Of a policy, a snapshot or a base."""
    policy, mark, _ = speaker.partition(SNAPSHOT_MARK)
    return policy + mark if settings.trains_all_weights(policy) else settings.base_of(policy)


class Router:
    """Several hosts' samplers as one."""

    def __init__(self, settings: Settings, samplers: Mapping[str, Sampler]) -> None:
        """`samplers` are by host. One under a snapshot's own name answers for that snapshot."""
        self._settings = settings
        self._samplers = samplers

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        sampler = self._samplers.get(policy) or self._samplers.get(host_name(self._settings, policy))
        if sampler is None:
            raise ArenaError(f"The sampler holds no policy {policy!r}.")
        return await sampler.generate(BASE if is_base(policy) else policy, prompt_ids, sampling, seed)


def _gpus_of(settings: Settings, base: str, policies: Sequence[str]) -> int | None:
    asked = {f"arena.policies.{name}.gpus": settings.policies[name].gpus for name in policies}
    for role, seat in settings.seats.items():
        if seat.model and settings.base_in(role) == base:
            asked[f"arena.roles.{role}.gpus"] = seat.gpus
    asked = {key: gpus for key, gpus in asked.items() if gpus}
    if len(set(asked.values())) > 1:
        raise ArenaError(f"{' and '.join(asked)} differ, and are for one model, which is loaded once.")
    return next(iter(asked.values()), None)
