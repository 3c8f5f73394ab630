"""Roll out one episode on the real model, without Ray, and print every prompt, answer, tool call, reward and credit.

  verl-arena try +recipe=agon "What is 17 + 25?" --answer 42
  verl-arena try runs/agon-quick                     the trained team, on its first validation problem
  verl-arena try +recipe=kuhn --seat player0         you take a seat, and answer in the terminal

It is sampled and credited as in training. A TEXT without --answer is rolled out, but gets no score.
"""

import argparse
import asyncio
import random
import re
from collections.abc import Sequence
from dataclasses import replace

from omegaconf import OmegaConf

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.recipe import credit_step
from verl_arena.results import transcript
from verl_arena.results.console import printable
from verl_arena.rollout.failing import raise_if_failed
from verl_arena.rollout.players import Script
from verl_arena.text.verdicts import read_move
from verl_arena.tools import targets
from verl_arena.tools.samplers import sampling
from verl_arena.types.message import Message
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.progress import doing
from verl_arena.utils.threads import in_thread
from verl_arena.utils.time_limits import untimed
from verl_arena.utils.validation import require_known

PERSON = "you"
_AS_ABOVE = "[the prompt and the tool call above, followed by]\n"
_OVERRIDE = re.compile(r"[+~]{0,2}(?:[a-z_]\w+(?:\.[\w-]+)+|scale|hardware)=")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    targets.add_target_arguments(parser, "[TEXT] [KEY=VALUE]")
    parser.add_argument("--answer", metavar="ANSWER", help="the ground truth for TEXT")
    parser.add_argument("--seat", action="append", default=[], metavar="ROLE", help="answer for this role yourself")
    parser.add_argument("--seed", type=int, metavar="N", help="the seed for sampling, and for a game's random events")
    parser.set_defaults(data=None, limit=1)


def run(args: argparse.Namespace) -> None:
    texts = [word for word in args.overrides if not _OVERRIDE.match(word)]
    args.overrides = [word for word in args.overrides if word not in texts]
    if len(texts) > 1:
        raise ArenaError(
            f"Put the problem in quotes, as one argument. There are {len(texts)}: {texts[0]!r}, {texts[1]!r}."
        )
    if args.answer and not texts:
        raise ArenaError("--answer is for a problem of your own. Give its text too.")
    target = targets.find_target(args)
    if args.seed is not None:
        target.config.arena.seed = args.seed
    credit = target.config.arena.credit
    if args.seat and (credit.name or credit.split or credit.blame):
        print("With --seat, the reward is shared: a credit rule that replays the episode would ask you repeatedly.")
        OmegaConf.update(target.config, "arena.credit", {"name": "shared"}, merge=False)
    # A copy parses the changed config anew.
    asyncio.run(_play(replace(target), args, texts))


async def _play(target: targets.Target, args: argparse.Namespace, texts: Sequence[str]) -> None:
    arena = target.arena()
    with doing("reading the problems"):
        problem = (
            Problem(texts[0], args.answer, "try", "default") if texts else targets.find_problems(target, arena, args)[0]
        )
    seating = target.seatings()[0] | _seat_person(arena, args.seat)
    judged: dict[tuple[str, str], Turn] = {}

    def note_judge(turn: Turn) -> None:
        if arena.settings.seats[turn.role].judge:
            judged.setdefault((turn.role, str(turn.messages)), turn)

    arena.on_turn = note_judge
    can_grade = arena.game or not texts or args.answer is not None
    async with sampling(arena, target, args):
        playing = arena.train(problem, 1, 1, seating) if can_grade else arena.answer(problem, seating, {})
        if args.seat:
            result = await playing
        else:
            with doing("rolling out"):
                result = await playing

    print(f"{target.name}\n")
    turns = result[0].turns if isinstance(result, list) else result[1]
    for turn in (*turns, *judged.values()):
        seat = arena.settings.seats[turn.role]
        prompt = transcript.chat_text(turn.messages)
        if turn.prompt_ids:
            # As the sampler got it, since a chat template may add a system prompt and the tools.
            label = seating.get(turn.role) or arena.settings.seat_table.frozen_in[turn.role].label
            known = _known_length(turn, turns)
            prompt = (_AS_ABOVE if known else "") + arena.chats.of(label).tokenizer.decode(turn.prompt_ids[known:])
        print(transcript.turn_text(turn, prompt, "judge" if seat.judge else None))
    if isinstance(result, list):
        raise_if_failed(result)
        credit_step(arena.recipe, 1, result)
        print(transcript.verdict_text(result[0]))
    else:
        if result[0] not in turns:
            print(f"answer    {printable(result[0].text)}")
        print("Give --answer to see rewards and credit.")


def _known_length(turn: Turn, turns: Sequence[Turn]) -> int:
    """Return how many tokens of a prompt are an earlier turn's, with the calls that it handed back."""
    for earlier in turns:
        if earlier.tool_calls and (earlier.role, earlier.occurrence) == (turn.role, turn.follows):
            ids = earlier.prompt_ids + earlier.ids
            return len(ids) if turn.prompt_ids[: len(ids)] == ids else 0
    return 0


def _seat_person(arena: Arena, roles: Sequence[str]) -> dict[str, str]:
    require_known(roles, arena.settings.roles, "--seat")
    for role in roles:
        arena.endpoints.pop(role, None)
    one_at_a_time = asyncio.Lock()

    async def ask(messages: list[Message], choices: list[str], rng: random.Random) -> str:
        with untimed():
            async with one_at_a_time:
                return await in_thread(lambda: _ask_person(messages, choices))

    arena.players[PERSON] = Script(PERSON, ask)
    return dict.fromkeys(roles, PERSON)


def _ask_person(messages: Sequence[Message], choices: Sequence[str]) -> str:
    """They see their own prompt, and no other seat's until the end."""
    print(f"\n{transcript.for_terminal(transcript.chat_text(messages))}\n")
    try:
        while choices:
            typed = input(f"One of {transcript.for_terminal(', '.join(choices))}: ").strip()
            if move := typed if typed in choices else read_move(typed, choices):
                return move
        lines = [input("Your answer (end a line with \\ to go on): ")]
        while lines[-1].endswith("\\"):
            lines[-1:] = [lines[-1][:-1], input()]
    except EOFError:
        raise ArenaError("The input ended before your turn did.") from None
    return "\n".join(lines)
