"""verl's `distillation` keys, and the roles that teach."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from verl_arena.errors import ArenaError, Refusals
from verl_arena.settings.arena import RoleSettings
from verl_arena.utils.validation import Positive, parse, require_known

TEACHER = "teacher"
"""The role that teaches the sources which no other does."""
ONLY_TEACHER = "teacher_model"
"""verl's entry for a single teacher."""
_LOSS, _MODELS = "distillation.distillation_loss", "distillation.teacher_models"
_ACTORS_OWN = {"policy_loss_mode": "vanilla", "clip_ratio": 0.2, "clip_ratio_low": 0.2, "clip_ratio_high": 0.2}

Roles = dict[str, RoleSettings | None]


@dataclass(frozen=True)
class Distillation:
    """The parsed `distillation` section of verl's config, available when distillation is enabled."""

    by_source: dict[str, str]
    """The teacher role for each data source that has a dedicated teacher."""
    default: str | None
    """The teacher role for all other data sources, if there is one."""
    uses_task_rewards: bool
    """Whether the advantage from the task's reward is added to the teacher's per-token rewards."""
    weight: float
    """The weight of the teacher's per-token rewards. As in verl, it is 1 when task rewards are not used."""
    clamp: float | None
    """The bound at which the difference between the teacher's and the student's log-prob is clamped."""

    @property
    def teachers(self) -> list[str]:
        """The names of all teacher roles."""
        return list(dict.fromkeys(filter(None, [self.default, *self.by_source.values()])))

    def teacher_for(self, source: str) -> str:
        """Return the teacher role for a data source. Raise an `ArenaError` if the source has no teacher."""
        if teacher := self.by_source.get(source, self.default):
            return teacher
        raise ArenaError(
            f"No teacher has the data source {source!r}. They have {', '.join(self.by_source)}. Add it to a role's "
            f"`teaches`, or define arena.roles.{TEACHER} for all other sources."
        )

    def check_sources(self, sources: Collection[str]) -> None:
        """Refuse data with a source that has no teacher, and a teacher for a source that the data lacks."""
        for source, teacher in self.by_source.items():
            require_known([source], sorted(sources), f"The data source that the {teacher} teaches")
        for source in sources:
            self.teacher_for(source)


def distillation_of(section: Mapping[str, Any], roles: Roles) -> tuple[Distillation | None, Roles]:
    """Read the section. Return the roles too, with a frozen one for each teacher that it names."""
    if not section["enabled"]:
        for name, role in roles.items():
            if role and role.teaches:
                raise ArenaError(f"arena.roles.{name}.teaches needs distillation.enabled=true.")
        return None, roles
    _refuse_other_losses(section)
    roles = _with_verls_teachers(section["teacher_models"], roles)
    teachers = {name: role for name, role in roles.items() if role and (role.teaches or name == TEACHER)}
    if not teachers:
        raise ArenaError(
            f"There is no teacher. Set {_MODELS}.{ONLY_TEACHER}.model_path, or define arena.roles.{TEACHER}."
        )

    by_source: dict[str, str] = {}
    for name, role in teachers.items():
        if role.endpoint:
            raise ArenaError(
                f"arena.roles.{name} is an endpoint, which cannot compute the log-probs of given tokens. Name a local "
                "`model`."
            )
        for source in role.teaches:
            if by_source.setdefault(source, name) != name:
                raise ArenaError(f"The {by_source[source]} and the {name} both teach {source!r}. Keep one.")

    loss = section["distillation_loss"]
    uses_task_rewards = parse(bool, loss["use_task_rewards"], f"{_LOSS}.use_task_rewards")
    weight = parse(Positive, loss["distillation_loss_coef"], f"{_LOSS}.distillation_loss_coef")
    clamp = loss["loss_max_clamp"]
    distillation = Distillation(
        by_source=by_source,
        default=TEACHER if TEACHER in teachers and not teachers[TEACHER].teaches else None,
        uses_task_rewards=uses_task_rewards,
        weight=weight if uses_task_rewards else 1.0,
        clamp=None if clamp is None else parse(Positive, clamp, f"{_LOSS}.loss_max_clamp"),
    )
    return distillation, roles | {name: replace(role, train=False) for name, role in teachers.items()}


def _is_filled(role: RoleSettings | None) -> bool:
    return bool(role and (role.policy or role.model or role.adapter or role.endpoint))


def _with_verls_teachers(entries: Mapping[str, Any], roles: Roles) -> Roles:
    """The single teacher may be a scale's default, so it yields to further entries, and to its role's own keys."""
    roles = dict(roles)
    further = {name: entry for name, entry in entries.items() if name != ONLY_TEACHER}
    for name, entry in further.items():
        if not entry.get("model_path") or (len(further) > 1 and entry.get("key") is None):
            raise ArenaError(f"{_MODELS}.{name} needs a model_path, and also a key if there are several teachers.")
        if _is_filled(roles.get(name)):
            raise ArenaError(f"{_MODELS}.{name} and arena.roles.{name} name the same role. Rename one of them.")
    if len(further) > 1:
        for name, entry in further.items():
            roles[name] = RoleSettings(model=entry["model_path"], teaches=(str(entry["key"]),))
        path = None
    else:
        # As in verl, a lone teacher teaches every source, whatever its key.
        path = next(iter(further.values()), entries.get(ONLY_TEACHER) or {}).get("model_path")
    if not _is_filled(roles.get(TEACHER)):
        is_removed = TEACHER in roles and roles[TEACHER] is None
        roles[TEACHER] = replace(roles.get(TEACHER) or RoleSettings(), model=path) if path and not is_removed else None
    return roles


def _refuse_other_losses(section: Mapping[str, Any]) -> None:
    loss = section["distillation_loss"]
    with Refusals() as refusals:
        if loss["loss_mode"] not in ("k1", "kl") or not loss["use_policy_gradient"]:
            refusals.add(
                f"{_LOSS}.loss_mode={loss['loss_mode']} with use_policy_gradient={loss['use_policy_gradient']} is not "
                "supported: the teacher's log-prob of each sampled token becomes a reward. Set k1 and true."
            )
        for name, usual in _ACTORS_OWN.items():
            if loss[name] != usual:
                refusals.add(
                    f"{_LOSS}.{name}={loss[name]} is not supported: one loss takes both kinds of reward. "
                    "Set it under actor_rollout_ref.actor."
                )
        if section["teacher_key"] != "data_source":
            refusals.add(
                f"distillation.teacher_key={section['teacher_key']} is not supported: a problem's source picks its "
                "teacher. Name that column with arena.data.columns.source."
            )
