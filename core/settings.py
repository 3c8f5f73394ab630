"""The run's config, parsed once into typed settings."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from verl_arena.episode import BASE
from verl_arena.errors import ArenaError
from verl_arena.models.settings import ModelSettings
from verl_arena.sampling import Sampling
from verl_arena.utils.validation import Count, NonNegative, Strict, parse


@dataclass(frozen=True)
class PolicySettings(Strict):
    lr: float | None = None
    """Peak learning rate; by default `actor_rollout_ref.actor.optim.lr`."""
    schedule: str | None = None
    """`constant`, `linear` or `cosine`; by default `actor_rollout_ref.actor.optim.lr_scheduler_type`."""
    init_std: float = 0.0
    """Gaussian noise on LoRA's B matrices at the start. At 0 the policy starts equal to the base."""
    adapter: str | None = None
    """A PEFT adapter folder to start from instead."""


@dataclass(frozen=True)
class EndpointSettings(Strict):
    """An OpenAI-compatible chat endpoint."""

    url: str
    """Such as `http://127.0.0.1:8000/v1`."""
    model: str
    api_key_env: str | None = None
    """The environment variable that holds the key, so that the key is never saved with the config."""


@dataclass(frozen=True)
class RoleSettings(Strict):
    policy: str | list[str] | None = None
    """Who fills the seat. A list rotates: step t takes entry t modulo its length. A judge's is `base`."""
    endpoint: EndpointSettings | None = None
    """Fills the seat instead of a policy. It is never trained."""
    judge: bool = False
    """A judge answers credit rules and recipes, and is no part of the team. It is greedy unless it says otherwise."""
    baseline: Literal["empty", "pass_on", "base"] = "empty"
    """What stands in for this role in a replay: no text, the previous message, or the frozen model."""
    prompt: str = "{input}"
    """Template of the user message: `{problem}`, `{input}` (the text given to `say`) and `say`'s keywords."""
    system: str | None = None
    """Replaces the data's and the chat template's system prompt."""
    examples: tuple[tuple[str, str], ...] = ()
    """Pairs of a user message and an answer, shown as earlier exchanges."""
    train: bool = True
    """False keeps this role's turns out of the loss."""
    temperature: float | None = None
    """This and the next three default to verl's rollout settings and `data.max_response_length`."""
    top_p: float | None = None
    top_k: int | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    max_calls: NonNegative = 4
    """Tool calls in one turn."""
    max_result_tokens: Count = 500
    """A tool's result is cut to this."""
    tool_prompt: str = (
        "You can use these tools. Write a call as shown, and its result follows between <result> tags.\n{tools}"
    )
    """Ends the system prompt of a turn with tools. Empty, it leaves the explaining to the role's own prompt."""

    @property
    def rotation(self) -> list[str]:
        if isinstance(self.policy, list):
            return self.policy
        return [BASE if self.policy is None else self.policy]


@dataclass(frozen=True)
class RewardSettings(Strict):
    name: str = "math"
    """The built-in function for rows that neither `by_source` nor `reward.custom_reward_function` claims."""
    range: tuple[float, float] = (0.0, 1.0)
    """Lowest and highest score of `reward.custom_reward_function`."""
    by_source: dict[str, str | dict[str, Any]] = field(default_factory=dict)
    """`data_source` to a built-in's name, or to `{path, name, range}`."""
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Keyword arguments for the built-in functions, by name."""
    timeout: float = 600.0
    """Seconds that one call of a user's function may take before the run stops."""


@dataclass(frozen=True)
class Columns(Strict):
    """Column names, in any letter case; `a.b` is the field `b` of the column `a`. Unset ones are recognised."""

    text: str | list[str] | None = None
    """The problem. Several names are joined with a line break."""
    answer: str | None = None
    """The gold, or "none" for problems without one."""
    source: str | None = None
    """What is passed to the reward function as `data_source`."""

    @property
    def text_names(self) -> list[str]:
        return [self.text] if isinstance(self.text, str) else list(self.text or ())


@dataclass(frozen=True)
class DataSettings(Strict):
    columns: Columns = Columns()
    held_out: int | None = None
    """Problems split off for validation when `data.val_files` is null; by default a tenth, at most 300."""


@dataclass(frozen=True)
class FileSettings(Strict):
    """The files that a recipe's own options name, and those that it writes."""

    inputs: tuple[str, ...] = ()
    """Config keys that hold a path to read, or a list of them. It is looked for here, and then beside the recipe."""
    outputs: tuple[str, ...] = ()
    """Config keys that hold a path to write, which need not exist yet."""
    step_folders: tuple[str, ...] = ()
    """Folders in the run folder whose files are named `NAME_STEP`. Resuming sets aside those of later steps."""

    def __post_init__(self) -> None:
        for name in self.step_folders:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"{name!r} in step_folders names a folder, so use letters, digits, - and _ only")


@dataclass(frozen=True)
class ArenaSettings(Strict):
    """The `arena` namespace. `workflow`, `credit` and `recipe` are `{path, name, **options}`."""

    roles: dict[str, RoleSettings | None]
    """A role set to null is removed, so that a recipe can drop one that it inherits."""
    policies: dict[str, PolicySettings] = field(default_factory=dict)
    """If any is listed, roles may name only these and `base`."""
    prompts: dict[str, Any] = field(default_factory=dict)
    """Texts for roles to refer to as `${arena.prompts.NAME}`, so that a scale or a variant can swap them."""
    workflow: dict[str, Any] = field(default_factory=dict)
    credit: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    reward: RewardSettings = RewardSettings()
    data: DataSettings = DataSettings()
    branching: Literal["best", "first"] | None = None
    """Compare each later turn with others that follow the same history: that of the best episode, or of the first."""
    files: FileSettings | None = None
    seed: int = 42
    imports: tuple[str, ...] = ()
    """Python files to run in the trainer's process, such as one that registers an advantage estimator."""
    reasoning_markers: tuple[str, str] | None = None
    """How the model opens and closes its reasoning, when that cannot be told from its tokenizer."""
    console: tuple[str, ...] = ()
    """Metrics for each step's line, in place of the roles' accuracies."""
    max_turns: Count = 100
    """Turns in one episode. A replay that passes it counts as a failure, and a real episode stops the run."""
    token_budget: Count | None = None
    """Stop after the step in which training has sampled this many tokens, replays and judges included."""
    arm: str | None = None
    """The name under which `verl-arena compare` shows this run and its other seeds."""
    max_idle_steps: int = 20
    """Stop after this many steps in a row in which no policy had anything to learn."""
    resume_on_other_base: bool = False
    """Resume although `actor_rollout_ref.model.path` differs from the checkpoint's, as after moving the model."""
    resource_timeout: NonNegative = 600
    """Seconds to wait for a Ray cluster to have the GPUs and CPUs that the run needs."""
    fork_workers: bool = True
    """On one machine's CPUs, fork Ray's workers from a process that has made their imports already."""


@dataclass(frozen=True)
class Settings:
    """All that is needed to play and grade episodes: the `arena` namespace, and the keys of verl's that bear on it."""

    SECTIONS: ClassVar = ("arena", "actor_rollout_ref", "data", "reward")
    """Those of verl's config that it is read from."""

    arena: ArenaSettings
    """The `arena` keys."""
    model: ModelSettings
    """Where the base model and its tokenizer are."""
    max_prompt_tokens: int
    """`data.max_prompt_length`."""
    sampling: Sampling
    """How answers are sampled in training, unless a role says otherwise."""
    val_sampling: Sampling
    """The same for validation."""
    custom_reward: dict[str, Any] = field(default_factory=dict)
    """verl's `reward.custom_reward_function`."""
    sandbox_fusion: dict[str, Any] = field(default_factory=dict)
    """verl's `reward.sandbox_fusion`."""
    samples: int = 1
    """Episodes a problem in training."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Settings":
        """Parse and check the `SECTIONS` of a resolved verl config, given as plain dicts."""
        model, rollout = (config["actor_rollout_ref"][key] for key in ("model", "rollout"))
        data, val = config["data"], rollout["val_kwargs"]
        length = data["max_response_length"]
        settings = cls(
            arena=parse(ArenaSettings, config["arena"], "arena"),
            model=ModelSettings(
                model["path"],
                model["tokenizer_path"],
                model["trust_remote_code"],
                model["custom_chat_template"],
                data["apply_chat_template_kwargs"],
            ),
            max_prompt_tokens=data["max_prompt_length"],
            sampling=Sampling(length, rollout["temperature"], rollout["top_p"], rollout["top_k"]),
            val_sampling=Sampling(length, val["temperature"] if val["do_sample"] else 0.0, val["top_p"], val["top_k"]),
            custom_reward=config["reward"]["custom_reward_function"],
            sandbox_fusion=config["reward"]["sandbox_fusion"],
            samples=rollout["n"],
        )
        check_roles(settings)
        return settings

    @property
    def seats(self) -> dict[str, RoleSettings]:
        """The team's roles and the judges."""
        return {name: role for name, role in self.arena.roles.items() if role is not None}

    @property
    def roles(self) -> dict[str, RoleSettings]:
        """The team."""
        return {name: role for name, role in self.seats.items() if not role.judge}

    @property
    def policies(self) -> dict[str, PolicySettings]:
        """The adapters that have a seat."""
        seated = {policy for role in self.roles.values() for policy in role.rotation} - {BASE}
        return {name: self.arena.policies.get(name, PolicySettings()) for name in sorted(seated)}

    def seating(self, step: int) -> dict[str, str]:
        """The policy in each role at a training step."""
        return {name: role.rotation[step % len(role.rotation)] for name, role in self.roles.items()}

    def seatings(self) -> list[dict[str, str]]:
        """Every distinct seating that training goes through."""
        period = math.lcm(*(len(role.rotation) for role in self.roles.values()))
        return [dict(pairs) for pairs in dict.fromkeys(tuple(self.seating(t).items()) for t in range(period))]

    def sampling_for(self, role: str, training: bool) -> Sampling:
        """Validation keeps a role's length and stop strings, and takes the rest from verl's `val_kwargs`."""
        seat = self.seats[role]
        usual = self.sampling if training else self.val_sampling
        if seat.judge:
            usual = Sampling(usual.max_tokens, temperature=0.0)
        keys = ["max_tokens", "stop"]
        if training or seat.judge:
            keys += ["temperature", "top_p", "top_k"]
        own = {key: getattr(seat, key) for key in keys if getattr(seat, key) is not None}
        return replace(usual, **own)


def check_roles(settings: Settings) -> None:
    if not settings.roles:
        raise ArenaError("arena.roles is empty. Seat a policy, as in arena.roles: {solver: {policy: a}}.")
    if BASE in settings.arena.policies:
        raise ArenaError(f"arena.policies.{BASE}: that name is taken by the frozen model.")
    for name, role in settings.seats.items():
        key = f"arena.roles.{name}"
        if not name.isidentifier() or name.startswith("_") or name == "choose":
            raise ArenaError(f"{key}: a workflow reaches a role as team.NAME, so it must be a free Python name.")
        _check_policy(key, role, settings.arena.policies)
        sampling = settings.sampling_for(name, training=True)
        trained = role.train and set(role.rotation) != {BASE}
        if sampling.temperature < 0 or (trained and sampling.temperature == 0):
            raise ArenaError(f"{key} is trained, so its temperature must be above 0, not {sampling.temperature}.")
        if not 0 < sampling.top_p <= 1:
            raise ArenaError(f"{key}: top_p must be in (0, 1], not {sampling.top_p}.")
        if sampling.max_tokens < 1 or (sampling.max_tokens > settings.sampling.max_tokens and not role.endpoint):
            raise ArenaError(f"{key}.max_tokens must be from 1 to data.max_response_length.")
        if "" in sampling.stop:
            raise ArenaError(f"{key}.stop holds an empty string.")


def _check_policy(key: str, role: RoleSettings, listed: Mapping[str, PolicySettings]) -> None:
    if role.judge or role.endpoint:
        if role.rotation != [BASE]:
            raise ArenaError(f"{key}.policy must be null or {BASE}: a judge or an endpoint never uses an adapter.")
    elif not role.policy:
        raise ArenaError(f"{key}.policy is missing. Name a policy, or {BASE} for the frozen model.")
    for policy in role.rotation:
        if not re.fullmatch(r"\w[\w-]*", policy):
            raise ArenaError(f"{key}.policy: {policy!r} names a folder, so use letters, digits, - and _ only.")
        if listed and policy not in (BASE, *listed):
            raise ArenaError(f"{key}.policy: unknown policy {policy!r}. arena.policies has: {', '.join(listed)}.")
