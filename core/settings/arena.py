"""The `arena` keys."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, MinLen

from verl_arena.settings.game import GameSettings, LeagueSettings
from verl_arena.settings.rewards import RewardSettings, RoleReward
from verl_arena.types.match import BASE
from verl_arena.utils.validation import Count, NonNegative, Positive, Share, Strict

PASS_THROUGH, MOVING_BASELINE = "pass_through", "moving_baseline"
"""The estimators that a role may have beside those of verl's registry. They need no group."""


@dataclass(frozen=True)
class ActorSettings(Strict):
    """A policy's own values for these keys of `actor_rollout_ref.actor`."""

    use_kl_loss: bool | None = None
    """Whether this policy's loss has a KL term.

    If unset, this policy's own `kl_loss_coef` decides: a value above 0 turns the term on, and 0 turns it off.
    """
    kl_loss_coef: Annotated[float, Ge(0)] | None = None
    """The weight of the KL term in this policy's loss."""
    kl_loss_type: str | None = None
    """The KL estimator for this policy's KL term, such as `low_var_kl`."""
    entropy_coeff: float | None = None
    """The weight of the entropy bonus in this policy's loss."""
    clip_ratio: Positive | None = None
    """The PPO clip range. It sets `clip_ratio_low` and `clip_ratio_high` unless this policy sets them too."""
    clip_ratio_low: Positive | None = None
    """The PPO probability ratio is clipped from below at 1 minus this value."""
    clip_ratio_high: Positive | None = None
    """The PPO probability ratio is clipped from above at 1 plus this value."""
    clip_ratio_c: Annotated[float, Gt(1)] | None = None
    """Dual-clip PPO's upper bound on the probability ratio, for tokens with a negative advantage."""
    grad_clip: Positive | None = None
    """The maximum norm of this policy's gradient. A larger gradient is clipped."""

    def changes(self) -> dict[str, Any]:
        """Return the keys that it sets, with those that they imply."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        implied: dict[str, Any] = {}
        if self.kl_loss_coef is not None:
            implied["use_kl_loss"] = self.kl_loss_coef > 0
        if self.clip_ratio is not None:
            implied |= dict.fromkeys(("clip_ratio_low", "clip_ratio_high"), self.clip_ratio)
        return implied | given


@dataclass(frozen=True)
class PolicySettings(Strict):
    lr: float | None = None
    """The policy's peak learning rate. Defaults to `actor_rollout_ref.actor.optim.lr`."""
    schedule: str | None = None
    """The policy's learning-rate schedule: `constant`, `linear` or `cosine`.

    Defaults to `actor_rollout_ref.actor.optim.lr_scheduler_type`.
    """
    init_std: float = 0.0
    """The standard deviation of the Gaussian noise that initializes LoRA's B matrices.

    With 0, the policy starts out identical to the base model.
    """
    adapter: str | None = None
    """A PEFT adapter folder to initialize the policy from, in place of a fresh adapter."""
    model: str | None = None
    """The policy's base model. Defaults to `actor_rollout_ref.model.path`."""
    lora_rank: NonNegative | None = None
    """The policy's LoRA rank, or 0 for full fine-tuning. Defaults to `actor_rollout_ref.model.lora_rank`."""
    gpus: Count | None = None
    """The number of GPUs, on one node, to dedicate to this policy's model.

    By default, all models take turns on the run's GPUs.
    """
    actor: ActorSettings = ActorSettings()
    """This policy's KL, entropy and clipping settings. An unset key follows `actor_rollout_ref.actor`."""


@dataclass(frozen=True)
class EndpointSettings(Strict):
    """An OpenAI-compatible chat endpoint."""

    url: str
    """The base URL of the OpenAI-compatible API, such as `http://127.0.0.1:8000/v1`."""
    model: str
    """The name of the model to request from the server."""
    api_key_env: str | None = None
    """The environment variable that holds the API key. The key itself is never saved with the config."""
    timeout: Positive = 1800
    """The time limit for one attempt at a request, in seconds."""


@dataclass(frozen=True)
class ToolSettings(Strict):
    """A function or a class by `path` and `name`, or an MCP server by `command` or `url`."""

    path: str | None = None
    """The Python file that defines the tool. Without `path`, `name` must be a dotted import path."""
    name: str | None = None
    """The name of a Python tool: a function, a `Tool`, or a subclass or an instance of verl's `BaseTool`.

    Set exactly one of `name`, `command` and `url`.
    """
    schema: dict[str, Any] | None = None
    """A function schema in OpenAI's format, to use in place of the Python tool's own schema."""
    config: dict[str, Any] = field(default_factory=dict)
    """The config that is passed to the constructor of a `BaseTool` subclass."""
    command: tuple[str, ...] = ()
    """The program and arguments that start an MCP server.

    The command runs without a shell, and `python` means the run's own interpreter.
    """
    pass_env: tuple[str, ...] = ()
    """The environment variables to pass to `command`. It otherwise gets only a few, such as `PATH`."""
    url: str | None = None
    """The URL of a running MCP server, such as `http://127.0.0.1:8000/mcp`."""
    api_key_env: str | None = None
    """The environment variable that holds the bearer token for the MCP server at `url`."""
    only: tuple[str, ...] | None = None
    """The names of the MCP server's tools to offer to the model. By default, all are offered."""
    side_effects: bool | None = None
    """Whether the tool changes something outside the episode, in which case replays never call it.

    Defaults to false for a Python tool, and to true for an MCP tool that is not marked read-only.
    """
    timeout: Positive = 60
    """The time limit for one tool call, in seconds. After it, the model gets an error as the result."""

    def __post_init__(self) -> None:
        keys = {"name": ("path", "schema", "config"), "command": ("pass_env", "only"), "url": ("api_key_env", "only")}
        kinds = [kind for kind in keys if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError("give one of name, command and url")
        for key in (key for own in keys.values() for key in own if key not in keys[kinds[0]]):
            if getattr(self, key):
                raise ValueError(f"{key} does not go with {kinds[0]}")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError(f"{self.url!r} is not a URL such as http://127.0.0.1:8000/mcp")


@dataclass(frozen=True)
class CommandSettings(Strict):
    """A workflow that is a program. It gets the problem on stdin and the gateway in its environment."""

    command: Annotated[tuple[str, ...], MinLen(1)]
    """The program to run for each episode, with its arguments. What it prints is the answer.

    The command runs without a shell, and `python` means the run's own interpreter.
    """
    replayable: bool = False
    """Set to true if a credit rule or branching may run the program again, repeating any side effects."""
    timeout: Positive = 600
    """The time limit for one run of the program, in seconds, not counting waits for a model.

    An episode that exceeds it fails and is not trained on.
    """
    max_parallel: Count = 32
    """The maximum number of copies of the program that each episode worker runs at once."""
    max_output_bytes: Count = 2**20
    """The maximum size of the program's output. If it prints more, the episode fails and is not trained on."""


@dataclass(frozen=True)
class RoleSettings(Strict):
    policy: str | list[str] | None = None
    """The policy assigned to this role, or `base` for the frozen model, which is what a judge uses.

    With a list, the policies rotate: step t uses entry t modulo the list's length.
    """
    endpoint: EndpointSettings | None = None
    """An OpenAI-compatible API that generates this role's turns in place of a policy. It is never trained."""
    judge: bool = False
    """Makes this role a judge, which credit rules and recipes query and which is not part of the team.

    A judge decodes greedily unless it sets a `temperature`.
    """
    baseline: Literal["empty", "pass_on", "base"] = "empty"
    """What replaces this role's answer when a replay leaves the role out.

    `empty` is no text, `pass_on` repeats the previous message, and `base` samples from the untrained model.
    """
    prompt: str = "{input}"
    """The template of the role's user message.

    It can use `{problem}`, `{input}` (the text passed to `say`) and any keyword argument of `say`.
    """
    system: str | None = None
    """The role's system prompt, which replaces the chat template's default.

    A system prompt in the data is appended to it.
    """
    examples: tuple[tuple[str, str], ...] = ()
    """Few-shot examples, as pairs of a user message and an answer. They precede the role's prompt."""
    train: bool = True
    """Set to false to exclude this role's turns from the loss."""
    temperature: float | None = None
    """The role's sampling temperature in training. Defaults to `rollout.temperature`.

    Validation uses `rollout.val_kwargs` instead.
    """
    top_p: float | None = None
    """The role's top-p in training. Defaults to `rollout.top_p`."""
    top_k: int | None = None
    """The role's top-k in training. Defaults to `rollout.top_k`."""
    max_tokens: int | None = None
    """The maximum length of one of the role's turns, in tokens. Defaults to `data.max_response_length`."""
    stop: tuple[str, ...] = ()
    """Stop strings. Generation ends at the first one, which stays in the answer."""
    max_calls: NonNegative = 4
    """The maximum number of tool calls in one turn."""
    max_result_tokens: Count = 500
    """The maximum length of a tool's result, in tokens. A longer result is truncated."""
    tool_prompt: str = (
        "You can use these tools. Write a call as shown, and its result follows between <result> tags.\n{tools}"
    )
    """The text that explains the tools, appended to the system prompt of a turn that has tools.

    Set it to an empty string if the role's own prompt explains them.
    """
    conversation: bool = False
    """If true, each prompt includes the role's earlier prompts and answers in the episode, as a multi-turn chat."""
    model: str | None = None
    """A frozen local model that generates this role's turns."""
    gpus: Count | None = None
    """The number of GPUs, on one node, to dedicate to this role's `model`."""
    tools: tuple[str, ...] = ()
    """The entries of `arena.tools` that the role may call in every turn, except turns that use `choices`."""
    tool_format: str | None = None
    """How the model writes tool calls: `tags`, `native` (the chat template's format) or a parser's name.

    Defaults to `tags`. For tools that a program runs itself, it defaults to `native` if the model supports that.
    """
    match: str | None = None
    """A regular expression that routes a program's requests to this role.

    It is searched for in the system prompt of any request whose `model` does not name a role.
    """
    reward: RoleReward | None = None
    """A reward function that scores this role's turns. Its score is mixed with the credit rule's reward."""
    advantage: str | None = None
    """The advantage estimator for this role, in place of the run's.

    It is `pass_through` (the reward itself), `moving_baseline` (the reward minus its moving average), or any value of
    `algorithm.adv_estimator`.
    """
    loss_weight: Positive = 1.0
    """A factor on this role's advantages.

    It sets the role's weight in the gradient of a policy that several roles share.
    """
    adapter: str | None = None
    """A frozen PEFT adapter that generates this role's turns, on top of the role's `model` or else the run's model.

    Only the rollout servers load it.
    """
    teaches: tuple[str, ...] = ()
    """In distillation, the data sources for which this role is the teacher.

    The role named `teacher` covers all other sources.
    """

    @property
    def rotation(self) -> list[str]:
        if isinstance(self.policy, list):
            return self.policy
        return [BASE if self.policy is None else self.policy]


@dataclass(frozen=True)
class Columns(Strict):
    """Column names, in any letter case; `a.b` is the field `b` of the column `a`. Unset ones are recognised."""

    text: str | list[str] | None = None
    """The column that holds the problem. If you list several, their texts are joined with line breaks."""
    answer: str | None = None
    """The column that holds the ground truth, or "none" if the problems have no ground truth."""
    source: str | None = None
    """The column whose value is passed to the reward function as `data_source`."""
    options: str | list[str] | None = None
    """The options of a multiple-choice question.

    Give one column that lists them, one column per option, or "none" if there are no options.
    """
    system: str | None = None
    """The column that holds each problem's system prompt.

    "none" drops all system prompts in the data, including those in chat messages.
    """

    @property
    def text_names(self) -> list[str]:
        return [self.text] if isinstance(self.text, str) else list(self.text or ())


@dataclass(frozen=True)
class DataSettings(Strict):
    columns: Columns = Columns()
    """The columns of the data that hold the problem, its ground truth and so on.

    Columns that you leave unset are detected automatically.
    """
    held_out: int | None = None
    """The number of training problems to hold out for validation when `data.val_files` is null.

    Defaults to a tenth of the data, and at most 300.
    """


@dataclass(frozen=True)
class FileSettings(Strict):
    """The files that a recipe's own options name, and those that it writes."""

    inputs: tuple[str, ...] = ()
    """The config keys whose value is a path to read, or a list of such paths.

    A path is looked up in the working directory first, and then beside the recipe.
    """
    outputs: tuple[str, ...] = ()
    """The config keys whose value is a path to write. The path does not have to exist yet."""
    step_folders: tuple[str, ...] = ()
    """Subfolders of the run folder in which the recipe writes files named `NAME_STEP`.

    On resuming, files from steps after the checkpoint are moved aside.
    """

    def __post_init__(self) -> None:
        for name in self.step_folders:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"{name!r} in step_folders names a folder, so use letters, digits, - and _ only")


@dataclass(frozen=True)
class ArenaSettings(Strict):
    """The `arena` namespace. `workflow`, `credit` and `recipe` are `{path, name, **options}`."""

    roles: dict[str, RoleSettings | None]
    """The team's roles and the judges, by name.

    Set a role to null to remove it, for example a role inherited from another recipe.
    """
    policies: dict[str, PolicySettings] = field(default_factory=dict)
    """Each policy's settings, by name. If any policy is listed here, roles may use only the listed ones and `base`."""
    prompts: dict[str, Any] = field(default_factory=dict)
    """Named prompt texts, which roles refer to as `${arena.prompts.NAME}`.

    A scale or a variant of a recipe can then override them.
    """
    workflow: dict[str, Any] = field(default_factory=dict)
    """The workflow, which decides which roles generate and what they see.

    Give `{path, name, **options}` for an async function, or a `command` for a program. Without `path`, `name` is a
    dotted import path.
    """
    credit: dict[str, Any] = field(default_factory=dict)
    """The credit rule, which turns an episode's score into a reward for each turn.

    Give a built-in rule's `name`, or `{path, name}` for your own rule. The rule's options and the keys listed under
    `arena.credit` go beside it.
    """
    recipe: dict[str, Any] = field(default_factory=dict)
    """The `Recipe` subclass that implements the method, and its options, as `{path, name, **options}`."""
    reward: RewardSettings = RewardSettings()
    """Which reward function scores the team's answer, and how it is called."""
    data: DataSettings = DataSettings()
    """How the data's columns are read, and how many problems are held out for validation."""
    branching: Literal["turn", "best", "first"] | None = None
    """Samples each turn several times from the same history, so that a group's turns share one prompt.

    `turn` rewards each candidate at once and continues from the best. `best` and `first` roll out every branch to its
    end, and continue from the best branch or an arbitrary one.
    """
    files: FileSettings | None = None
    """Declares which of a recipe's options are file paths, and which folders it writes. Null declares none."""
    seed: int = 42
    """The seed for sampling, for weight initialization and, unless `data.seed` is set, for the data order.

    The built-in recipes set it to `rollout.seed`.
    """
    imports: tuple[str, ...] = ()
    """Python files to run in the trainer's process, for example to register an advantage estimator."""
    reasoning_markers: tuple[str, str] | None = None
    """The strings that open and close the model's reasoning. Set them if they cannot be detected from the tokenizer."""
    console: tuple[str, ...] = ()
    """The metrics to print on each step's console line, in place of the roles' accuracies."""
    max_turns: Count = 100
    """The maximum number of turns in an episode. An episode that exceeds it ends with the lowest score."""
    episode_timeout: Positive = 3600
    """The time limit for an episode, in seconds, not counting waits for a model.

    Credit assignment gets the same time again. An episode that exceeds either limit fails and is not trained on.
    """
    max_failed_share: Share = 0.25
    """If more than this fraction of a step's episodes fail, the run saves a checkpoint and stops."""
    token_budget: Count | None = None
    """The run stops after the step in which training has sampled this many tokens in total.

    Tokens of replays and judges count.
    """
    arm: str | None = None
    """The name of this run's experimental condition.

    `verl-arena compare` groups the seeds of one condition under it.
    """
    max_idle_steps: int = 20
    """The run stops after this many consecutive steps in which no policy had a non-zero advantage."""
    resume_on_other_base: bool = False
    """Allows resuming when `actor_rollout_ref.model.path` differs from the path in the checkpoint.

    Set it after you have moved the model, for example.
    """
    resource_timeout: NonNegative = 600
    """How many seconds to wait for the Ray cluster to have the GPUs and CPUs that the run needs."""
    gpu_memory: Positive | None = None
    """The memory of one GPU, in GiB, that the memory plan assumes. Defaults to that of the driver machine's GPUs."""
    fork_workers: bool = True
    """Whether Ray's workers are forked from a process that has already imported their modules.

    This applies only to CPU runs on one machine.
    """
    game: GameSettings | None = None
    """Settings for a game, which is a workflow that returns a payoff for each role."""
    league: LeagueSettings | None = None
    """The opponents that the policies play against when they are trained on a game."""
    off_policy_steps: Literal[0, 1] = 0
    """With 1, the next step's episodes are rolled out during this step's update, so training is one step off-policy."""
    tools: dict[str, ToolSettings] = field(default_factory=dict)
    """Tools and MCP servers, by name. A role's `tools` key and `say(tools=[NAME])` refer to these names."""
    service_wait_minutes: Annotated[float, Ge(0)] = 10
    """How many minutes to wait for a judge, retriever, sandbox or tool server that is down.

    If it is still down after that, the run saves a checkpoint and stops.
    """
    max_restarts: NonNegative = 0
    """How many times the run may resume automatically after a worker or a rollout server dies."""
