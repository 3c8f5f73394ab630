"""Narrowing problems down to those that a run will use."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from verl_arena.errors import ArenaError
from verl_arena.settings.run import Settings
from verl_arena.text.chats import Chats
from verl_arena.text.prompts import CUT_MARK, fill, opening, template_fields
from verl_arena.types.problem import Problem
from verl_arena.utils.seeds import derive_seed


def at_most(problems: Sequence[Problem], count: int, seed: int | None) -> list[Problem]:
    """A seeded sample in the data's order, or with no seed the first ones. A count below 1 keeps all."""
    if count < 1 or count >= len(problems):
        return list(problems)
    if seed is None:
        return list(problems[:count])
    chosen = random.Random(derive_seed(seed, "sample")).sample(range(len(problems)), count)
    return [problems[index] for index in sorted(chosen)]


def first_of_each_file(problems: Sequence[Problem], count: int) -> list[Problem]:
    """Keep `count` problems in all, taking each file's next one in turn. A count below 1 keeps all."""
    if count < 1:
        return list(problems)
    places = defaultdict[str, Iterator[int]](itertools.count)
    by_place_in_file = sorted((next(places[problem.file]), index) for index, problem in enumerate(problems))
    chosen = sorted(index for _, index in by_place_in_file[:count])
    return [problems[index] for index in chosen]


def fitting(
    problems: Sequence[Problem],
    settings: Settings,
    chats: Chats,
    drop: bool,
    for_tools: Mapping[str, int] | None = None,
) -> list[Problem]:
    """The problems that fit every role's template. One that does not is refused, unless `drop` is set.

    `for_tools` has the tokens that a role's tools add to its prompt.
    """

    def length(problem: Problem, role: str, base: str) -> int:
        template = settings.roles[role].prompt
        fields = dict.fromkeys(template_fields(template), CUT_MARK)
        fields["problem" if "problem" in fields else "input"] = problem.text
        user = {"role": "user", "content": fill(template, fields)}
        return len(chats.of(base).encode([*opening(settings.roles[role], problem), user])) + (for_tools or {}).get(
            role, 0
        )

    roles_of: dict[str, list[str]] = {}
    for seating in settings.seatings():
        for role, policy in seating.items():
            # An endpoint's tokenizer is not known.
            base = settings.base_of(next(iter(settings.policies), policy) if settings.roles[role].endpoint else policy)
            roles_of.setdefault(base, []).append(role)
    wordiest = {base: max(roles, key=lambda role: length(Problem("?"), role, base)) for base, roles in roles_of.items()}
    limit, kept = settings.max_prompt_tokens, []
    for problem in problems:
        tokens, longest = max((length(problem, role, base), role) for base, role in wordiest.items())
        if tokens <= limit:
            kept.append(problem)
        elif not drop:
            raise ArenaError(
                f"The problem {problem.text[:60]!r}... takes {tokens} tokens in the {longest}'s prompt, over "
                f"data.max_prompt_length={limit}. Raise that, or set data.filter_overlong_prompts=true to drop it."
            )
    return kept
