"""A run as one self-contained HTML page."""

from pathlib import Path

from verl_arena.results.logged import cached_reader
from verl_arena.results.report.packing import pack_episodes
from verl_arena.results.report.page import RUN_PAGE
from verl_arena.results.report.summary import name_of, noting_damage, require_run, summary_of
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.files import replace_text, require_own, write_output
from verl_arena.utils.notices import notice


def write_report(run: RunFolder, output: Path | None = None) -> Path:
    require_run(run)
    require_own(output or run.report, "report", RUN_PAGE.opening)
    notes: dict[str, None] = {}
    with noting_damage(run, notes):
        summary = summary_of(run, cached_reader())
        episodes = pack_episodes(run)
    for text in notes:
        notice(text)
    summary["remarks"] += notes
    page = RUN_PAGE.render({"name": name_of(run), "summary": summary, **episodes})
    if output:
        write_output(output, page)
    else:
        replace_text(run.report, page)
    return output or run.report
