"""What a SCOPE run says about itself at the start."""

from verl_arena import Settings, printable
from verl_arena.recipes.scope.judging import EXAMINER
from verl_arena.recipes.scope.passages import Passages
from verl_arena.recipes.scope.settings import Options, PoolSettings
from verl_arena.rollout_workers.retrieval import Index

_SKIPPED_SHOWN = 10


def header(options: Options, settings: Settings, index: Index, passages: Passages) -> list[str]:
    about, challenger, solver, pool = index.about, options.challenger, options.solver, options.pool
    lines = [
        f"corpus      {about.passages} passages in {about.documents} documents, {passages.held_documents} held out"
    ]
    skipped = [f"{printable(name)}: {why}" for name, why in about.skipped.items()]
    if len(skipped) > _SKIPPED_SHOWN:
        skipped[_SKIPPED_SHOWN:] = [f"and {len(skipped) - _SKIPPED_SHOWN} more, listed in {index.folder}/index.json"]
    lines += [f"skipped     {line}" for line in skipped]
    lines += [f"note: {printable(note)}" for note in about.notes]
    if options.retrieval.dense:
        lines.append(f"retrieval   dense, by {options.retrieval.dense}")
    # A turn has an exchange for each call, one for a call too many, and its last.
    attempt = settings.roles["solver"].max_calls + 2 + options.criteria[1]
    task = settings.roles["challenger"].max_calls + 2 + 2 * options.gates + 1
    drawn = min(challenger.batch, len(passages))
    samples = settings.samples
    lines += [
        f"phases      {options.iterations} x (challenger steps: {challenger.steps}, a task pool, "
        f"solver steps: {solver.steps})",
        f"generations at most {drawn * samples * (task + challenger.attempts * attempt):,} per challenger step, "
        f"{min(solver.batch, len(passages)) * samples * attempt:,} per solver step, and "
        f"{pool.candidates * (task + pool.attempts * attempt):,} for each passage that the pool tries",
    ]
    if EXAMINER not in settings.seats:
        lines.append("judging     held-out tasks are scored by the training judge; questions in data.val_files are not")
    changed = {
        "no gates": not options.gates,
        f"tasks are kept with a mean score in {list(pool.band)}": pool.band != PoolSettings.band,
        f"the minimum number of rubric criteria is {options.criteria[0]}": options.criteria[0] < Options.criteria[0],
    }
    if any(changed.values()):
        lines.append("filters     not the paper's: " + "; ".join(name for name, is_so in changed.items() if is_so))
    return lines
