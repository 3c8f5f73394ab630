"""Time `verl-arena view` and `report` on large runs: `python -m benchmarks.view_scale FOLDER GB...`.

A step has 2,048 episodes of two long turns. Their text is cut at random from Python's own reference manual.
"""

import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.chromium import chromium
from verl_arena import Episode, Grade, Problem, Turn
from verl_arena.results.metrics import training_metrics
from verl_arena.results.report import write_report
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.json_lines import text_size

PROBLEMS, SAMPLES = 256, 8
_WORDS = " ".join(topics.values()).split()
_FIRST_CARD = "document.querySelector('article')"
_SETTLED = "document.querySelector('[aria-busy=false] article')"
_CURVES = "document.querySelector('figure')"
PAGES = {
    "the last step": ("", _SETTLED),
    "step 3, filtered and sorted": ("#step=train 3&outcome=wrong&role=challenger&sort=highest advantage", _SETTLED),
    "a group, by its link": ("#group=train-2-900", _SETTLED),
    "a search of all steps": ("#text=lambda", _SETTLED),
    "all steps sorted, first results": ("#step=all&sort=highest reward", _FIRST_CARD),
}


def one_step(rng: random.Random) -> Iterator[Episode]:
    def text(pieces: int) -> str:
        starts = (rng.randrange(len(_WORDS)) for _ in range(pieces))
        return " ".join(word for start in starts for word in _WORDS[start : start + 12])

    def turn(role: str, prompt: str) -> Turn:
        asked = [{"role": "user", "content": prompt}]
        score = float(rng.random() < 0.5)
        graded = Grade(score, bool(score))
        said = Turn(role, text(92), policy=role, messages=asked, mask=[1] * 1800, grade=graded)
        said.pay(correct=score, length=-rng.random())
        said.advantage = rng.gauss(0, 1)
        return said

    for number in range(PROBLEMS):
        problem = Problem(text(5), "7", str(number))
        for sample in range(SAMPLES):
            draft = turn("drafter", problem.text)
            challenge = turn("challenger", f"{problem.text}\n{draft.text[-1500:]}")
            yield Episode(problem, sample, [draft, challenge], challenge, challenge.grade or Grade(None, False))


def make_run(run: RunFolder, gigabytes: float) -> None:
    """Write one step, and copy its log for the others."""
    episodes = list(one_step(random.Random(0)))
    began = time.perf_counter()
    run.write_episodes("train", 1, episodes)
    seconds = time.perf_counter() - began
    log = run.episode_logs()[0].path
    steps = round(gigabytes * 1e9 / text_size(log))
    metrics = training_metrics(episodes)
    for step in range(1, steps + 1):
        run.append_metrics(step, metrics)
        if step > 1:
            shutil.copy(log, log.with_name(f"train_{step:06d}.jsonl.gz"))
    sizes = f"{text_size(log) / 1e6:.1f} MB, {log.stat().st_size / 1e6:.1f} MB on disk"
    print(f"\n{gigabytes:g} GB: {steps} steps of {sizes}, each written in {seconds:.2f} s")


def seconds_until(browser: webdriver.Chrome, address: str, condition: str) -> float:
    browser.get("about:blank")
    began = time.perf_counter()
    browser.get(address)
    WebDriverWait(browser, 1800, 0.02).until(lambda _: browser.execute_script(f"return Boolean({condition})"))
    return time.perf_counter() - began


def measure(browser: webdriver.Chrome, run: RunFolder) -> None:
    command = [str(Path(sys.executable).with_name("verl-arena")), "view", str(run.path), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            (address,) = re.findall(r"http://\S+", server.stdout.readline())
            print(f"  the verdict and the curves, at first: {seconds_until(browser, address, _CURVES):.2f} s")
            for name, (place, condition) in PAGES.items():
                print(f"  {name}: {median(seconds_until(browser, address + place, condition) for _ in range(5)):.2f} s")
            whole = seconds_until(browser, f"{address}#step=all&sort=highest reward", _SETTLED)
            print(f"  all steps sorted, to the end: {whole:.1f} s")
            browser.get("about:blank")
        finally:
            server.kill()
    began = time.perf_counter()
    size = write_report(run).stat().st_size
    print(f"  verl-arena report: {time.perf_counter() - began:.1f} s, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    with webdriver.Chrome(*chromium()) as started:
        for amount in sys.argv[2:]:
            folder = RunFolder(Path(sys.argv[1]) / f"{amount}-gb")
            folder.path.mkdir(parents=True)
            try:
                make_run(folder, float(amount))
                measure(started, folder)
            finally:
                shutil.rmtree(folder.path)
