"""The lines that a run prints, each made from rows of `metrics.jsonl`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
TRUNCATION_WARNING = 0.3


def step_line(row: Row, total: int, shown: Sequence[str] = ()) -> str:
    parts = [f"step {row['step']:>{len(str(total))}}/{total}"]
    for name, updated in named(row, "policy/", "/updated").items():
        if f"policy/{name}/reward" not in row and not updated:
            continue
        gradient = f"grad {number_text(row[f'policy/{name}/grad_norm'], '.3f')}" if updated else "no update"
        reward = row.get(f"policy/{name}/reward")
        parts.append(f"{name}: {gradient}" if reward is None else f"{name}: reward {reward:.2f}, {gradient}")
    right = [f"{role} {acc:4.0%}" for role, acc in named(row, "role/", "/acc").items()]
    chosen = [f"{key.rpartition('/')[2]} {number_text(row[key], '.2f')}" for key in shown if key in row]
    parts += payoff_parts(row, "train/")
    is_graded = row.get("train/score") != row.get("train/acc")
    if is_graded and "train/score" in row:
        parts.append(f"train/score {row['train/score']:.3f}")
    if chosen:
        parts.append(", ".join(chosen))
    elif right:
        parts.append("acc: " + ", ".join(right))
    elif "train/acc" in row:
        parts.append(f"train/acc {row['train/acc']:.0%}")
    if dropped := row.get("count/dropped_problems"):
        parts.append(f"{dropped:.0f} problem{'s' * (dropped != 1)} dropped")
    if row.get("cost/tokens", 0) > row.get("train/tokens", 0):
        parts.append(f"{row['cost/generations']:.1f} generations per episode")
    return " | ".join([*parts, *failed_part(row, "count/"), f"{row['timing_s/step']:.0f} s"])


def warnings(row: Row) -> Iterator[tuple[str, str]]:
    """Yield (topic, text) for what a user should hear about once."""
    for role, share in named(row, "role/", "/truncated").items():
        if share > TRUNCATION_WARNING:
            yield role, f"{share:.0%} of the {role}'s answers hit the token limit; see data.max_response_length"
    for name, text in (
        ("cut_prompts", "prompts had other roles' text cut; see data.max_prompt_length"),
        (
            "reward_timeouts",
            "answers ran out of time in the reward function: judged answers are left out, and others count as wrong",
        ),
        ("unfinished_blames", "searches for blame were ended at arena.credit.max_generations"),
        ("withheld_calls", "calls of tools with side effects were refused in replays, which may bias the credit"),
        ("endless_replays", "replays passed arena.max_turns and count as failures"),
        ("unreadable_verdicts", "of a judge's verdicts could not be read"),
        ("diverged_replays", "replays did not repeat the program's requests, as when a prompt holds the time"),
        ("invalid_tool_calls", "tool calls were faulty, or got an error as their result"),
        ("missed_formats", "answers missed the schema or the tool call that the program asked for"),
        ("unseen_turns", "answers came after the program had stopped waiting, and are not trained on"),
        (
            "illegal_moves",
            "episodes ended in an illegal move (see arena.game.forfeit), or in a crash on a missed format",
        ),
        ("overlong_games", "episodes passed arena.max_turns or data.max_prompt_length, and were ended there"),
        ("failed_candidates", "candidates could not be graded or credited, and are left out"),
        ("replaced_rewards", "rewards that the workflow had set were replaced by the credit rule"),
        ("uneven_rewards", "episodes gave a role's turns different rewards in one group; see arena.credit.group_by"),
        (
            "missing_problems",
            "of a step's problems were missing when dynamic sampling reached algorithm.filter_groups."
            "max_num_gen_batches, the data's end or the token budget, so it trained on fewer",
        ),
        ("unscored_episodes", "episodes got no score and are left out"),
    ):
        if count := row.get(f"count/{name}"):
            yield f"count/{name}", f"{count:.0f} {text}"


def failure_lines(rows: Sequence[Row]) -> Iterator[str]:
    """Say how many of a run's episodes failed, if any did."""
    for split, prefix in (("training", "count/"), ("validation", "val/count/")):
        failed = sum(row.get(prefix + "failed_episodes", 0) for row in rows)
        total = failed + sum(row.get(prefix + "episodes", 0) for row in rows)
        if failed:
            yield f"{failed:.0f} of {total:.0f} {split} episodes failed and were left out; tracebacks in failures/"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def printable(text: str) -> str:
    """Return untrusted text as one line that is safe to print, with control characters replaced by `?`."""
    return "".join(character if character.isprintable() else "?" for character in " ".join(text.split()))


def failed_part(row: Row, prefix: str) -> list[str]:
    count = row.get(prefix + "failed_episodes")
    return [f"{count:.0f} failed"] if count else []


def payoff_parts(row: Row, prefix: str) -> list[str]:
    """Return a part for self-play and one for each opponent, if there are payoffs."""

    def by_seat(start: str) -> str:
        seats = []
        for role, payoff in sorted(named(row, start, "/payoff").items()):
            won = row.get(f"{start}{role}/win")
            seats.append(f"{role} {payoff:+.2f}" + ("" if won is None else f" (won {won:.0%})"))
        return ", ".join(seats)

    parts = [by_seat(f"{prefix}seat/")]
    for opponent in sorted(named(row, f"{prefix}against/", "/payoff")):
        parts.append(f"against {opponent}: {by_seat(f'{prefix}against/{opponent}/')}")
    return list(filter(None, parts))


def named(row: Row, prefix: str, suffix: str = "") -> dict[str, Any]:
    """Return the values of the keys PREFIX + NAME + SUFFIX, by name."""
    pattern = re.compile(f"{re.escape(prefix)}([^/]+){re.escape(suffix)}")
    return {match[1]: value for key, value in row.items() if (match := pattern.fullmatch(key))}


def number_text(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
