"""The table of seats: who answers for each role, and which model instance serves them.

Seatings, turns and logs name the occupant of a seat by a label, such as `a`, `a@40`, `base`, `base:critic` or
`adapter:teacher`. Code that needs to know more than the label looks it up here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from verl_arena.errors import ArenaError
from verl_arena.models.settings import ModelSettings
from verl_arena.settings.arena import PolicySettings, RoleSettings
from verl_arena.settings.rewards import REWARD_MODEL_KEY, RewardModelSettings
from verl_arena.types.match import BASE, read_label

SCORER = "the reward model"
"""The label of that instance. No policy can have it."""


@dataclass(frozen=True)
class ModelInstance:
    """One loaded copy of a model: a base with its adapters, a fully fine-tuned policy, or that policy's snapshots."""

    name: str
    """Its label, such as `base`, `base:critic`, `a` or `a@`."""
    model: ModelSettings
    key: str
    """The config key that names the model."""
    ranks: dict[str, int] = field(default_factory=dict)
    """The LoRA rank of each policy that is trained on it. Full fine-tuning has rank 0."""
    gpus: int | None = None
    """How many GPUs it has to itself. With None it shares the run's."""
    snapshots_of: str | None = None
    """The fully fine-tuned policy whose snapshots it holds, one at a time."""
    nodes: int = 1
    """With `gpus`: on how many nodes it has so many."""
    frozen_adapters: dict[str, str] = field(default_factory=dict)
    """The folder of each adapter that only its samplers hold, by label."""

    @property
    def is_scorer(self) -> bool:
        return self.name == SCORER

    @property
    def rank(self) -> int:
        """The highest rank of its adapters, or 0 if it has none."""
        return max(self.ranks.values(), default=0)


@dataclass(frozen=True)
class Seat:
    """One occupant of a role: a policy, a snapshot of one, a frozen model or adapter, an endpoint or a player."""

    label: str
    base: ModelInstance
    """Its untrained model, whose tokenizer it uses and which stands in for it in a replay."""
    instance: ModelInstance | None = None
    """The instance that serves it. An endpoint or a player has none."""
    policy: str | None = None
    """The policy whose trained weights it has."""
    version: int | None = None
    """The step after which its snapshot was taken. With None it has the policy's latest weights."""

    @property
    def served_as(self) -> str:
        """The name of its weights in the instance's sampler."""
        return self.label if self.policy or self.label in self.base.frozen_adapters else BASE


class SeatTable:
    """Each label's `Seat`, as in `table["a"]`."""

    def __init__(
        self,
        model: ModelSettings,
        roles: Mapping[str, RoleSettings],
        policies: Mapping[str, PolicySettings],
        ranks: Mapping[str, int],
        reward_model: RewardModelSettings | None = None,
    ) -> None:
        """`model` is the run's own, `roles` include the judges, and `ranks` has each policy's LoRA rank."""
        by_path = _bases_by_path(model, roles, policies, ranks)
        self.bases = {base.name: base for base in by_path.values()}
        """The instance of each distinct untrained model, by label."""
        self.instances = dict(self.bases)
        """Every instance that the run could need, by label."""
        if reward_model:
            own = ModelSettings(reward_model.path, trust_remote_code=model.trust_remote_code)
            key = f"{REWARD_MODEL_KEY}.model_path"
            self.instances[SCORER] = ModelInstance(SCORER, own, key, gpus=reward_model.gpus, nodes=reward_model.nodes)
        self._seats = {label: Seat(label, base, base) for label, base in self.bases.items()}
        self.snapshot_instances: dict[str, ModelInstance] = {}
        """The instance that serves each policy's snapshots."""

        for name, policy in policies.items():
            base = instance = snapshots = by_path[policy.model or model.path]
            if ranks[name] == 0:
                instance = ModelInstance(name, base.model, base.key, {name: 0}, policy.gpus)
                snapshots = ModelInstance(f"{name}@", base.model, base.key, snapshots_of=name)
                self.instances |= {instance.name: instance, snapshots.name: snapshots}
            self._seats[name] = Seat(name, base, instance, name)
            self.snapshot_instances[name] = snapshots

        self.frozen_in: dict[str, Seat] = {}
        """What `base` stands for in each role: the adapter or model that the role names, or else its policy's model."""
        self.rotations: dict[str, list[Seat]] = {}
        """The occupants that each role, judges included, goes through step by step."""
        for name, role in roles.items():
            trained = [policies[entry].model for entry in role.rotation if entry != BASE]
            base = by_path[role.model or next(iter(trained), None) or model.path]
            frozen = self.frozen_in[name] = Seat(base.name, base, None if role.endpoint else base)
            if role.adapter:
                frozen = self.frozen_in[name] = self._seats[adapter_label(name)] = Seat(adapter_label(name), base, base)
            self.rotations[name] = [frozen if entry == BASE else self._seats[entry] for entry in role.rotation]

    def __getitem__(self, label: str) -> Seat:
        """Look up a label. One that names no model and no snapshot is a game's player."""
        if label in self._seats:
            return self._seats[label]
        policy, step = read_label(label)
        if step is None:
            return Seat(label, self.bases[BASE])
        return Seat(label, self._seats[policy].base, self.snapshot_instances[policy], policy, step)


def adapter_label(role: str) -> str:
    """Return the label of the frozen adapter that a role names."""
    return f"adapter:{role}"


def _bases_by_path(
    model: ModelSettings,
    roles: Mapping[str, RoleSettings],
    policies: Mapping[str, PolicySettings],
    ranks: Mapping[str, int],
) -> dict[str, ModelInstance]:
    """Return one instance for each distinct model, with the adapters that it holds and the GPUs that they ask for."""
    adapters = {name: policy for name, policy in policies.items() if ranks[name]}
    bases = {}
    for label, key, base_model in _distinct_models(model, roles, policies):
        path = base_model.path
        held = {name: ranks[name] for name, policy in adapters.items() if (policy.model or model.path) == path}
        asked = {f"arena.policies.{name}.gpus": policies[name].gpus for name in held}
        asked |= {f"arena.roles.{name}.gpus": role.gpus for name, role in roles.items() if role.model == path}
        asked = {key: gpus for key, gpus in asked.items() if gpus}
        if len(set(asked.values())) > 1:
            raise ArenaError(
                f"{' and '.join(asked)} differ, but they apply to the same model, which is loaded only once."
            )
        frozen = {
            adapter_label(name): role.adapter
            for name, role in roles.items()
            if role.adapter and (role.model or model.path) == path
        }
        gpus = next(iter(asked.values()), None)
        bases[path] = ModelInstance(label, base_model, key, held, gpus, frozen_adapters=frozen)
    return bases


def _distinct_models(
    model: ModelSettings, roles: Mapping[str, RoleSettings], policies: Mapping[str, PolicySettings]
) -> Iterator[tuple[str, str, ModelSettings]]:
    """Yield each model's label, config key and settings. It is labelled after the first policy or role that has it."""
    yield BASE, "actor_rollout_ref.model.path", model
    labels = {model.path: BASE}
    owners = [("policies", name, policy.model) for name, policy in policies.items()]
    owners += [("roles", name, role.model) for name, role in roles.items()]
    for section, name, path in owners:
        if path and path not in labels:
            label = f"{BASE}:{name}"
            labels[path] = f"{BASE}:role-{name}" if label in labels.values() else label
            other = replace(model, path=path, tokenizer_path=None, chat_template=None)
            yield labels[path], f"arena.{section}.{name}.model", other
