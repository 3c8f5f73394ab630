"""What a user of a release has on disk: run folders and an index, with what that release made of them.

    scripts/local-only .venv/bin/python -m tests.release.stored RELEASE

writes `RELEASE/stored.tar.xz`, in a checkout of that release with its `verl_arena` installed. An archive is made once,
and never again. A release that kept the version number of the one before it is named by its commit.
"""

import contextlib
import io
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks import testbed
from tests.e2e.runs import TOY, start, write_problems
from verl_arena.hydra_config.compose import compose
from verl_arena.tools.main import main

HERE = Path(__file__).parent
PLACEHOLDER = "@STORED@"
"""Stands for the folder that the archive is unpacked in, since a run folder names its inputs by absolute paths."""
RELEASES = ("0.1.0", "a1376b3")
QUERIES = ("Who is Bo?", "red boats", "青い家", "Zoë", "nothing here")
CORPUS = (
    "Bo is red, and owns a boat.",
    "Kim is tan, and mends red boats.",
    "Zoë is grey, and has never met Bo.",
    "ミオは青い家に住んでいる。",
    "ケンは赤い車を持っている。",
)
"""Format 2 of the index also finds words in scripts that have no spaces."""


def runs():
    """Return the release of each stored run, by the run's name."""
    return {name: release for release in RELEASES for name in commands(release, "")}


def commands(release, root):
    """Return the overrides of each of a release's stored runs, by its folder's name.

    A run of 0.1.0 keeps its last two checkpoints. A later one keeps three, so that a resume covers both a step that
    was played ahead and one that was not.
    """
    steps, kept = (3, 2) if release == "0.1.0" else (4, 3)
    shared = [
        "hardware=cpu",
        "actor_rollout_ref.model.lora_rank=2",
        "trainer.save_freq=1",
        f"trainer.max_actor_ckpt_to_keep={kept}",
    ]
    small = [*shared, f"actor_rollout_ref.model.path={root}/model", f"trainer.total_training_steps={steps}"]
    graded = [
        *small,
        f"data.train_files={root}/problems.jsonl",
        f"reward.custom_reward_function={{path:{root}/toy.py,name:coin}}",
        "arena.reward.range=[-1,1]",
        "arena.data.held_out=4",
        "data.max_response_length=8",
        "actor_rollout_ref.rollout.n=4",
    ]
    fast = "actor_rollout_ref.actor.optim.lr=1e-2"
    if release == "0.1.0":
        by_rollouts = ["arena.credit.blame.judge.role=null", "arena.credit.blame.judge.rollouts=1"]
        return {
            "agon": ["+recipe=agon", *graded, fast],
            "ppo": ["+recipe=grpo", *graded, "algorithm.adv_estimator=gae"],
            "routing": ["+recipe=cofi_routing", *graded],
            "shapley": ["+recipe=shapley", *graded, *by_rollouts, "data.max_prompt_length=900"],
            "scope": ["+recipe=scope", "scale=testbed", *shared, "arena.recipe.held_out=1"],
        }
    full_weights = ["arena.roles.second.policy=b", "+arena.policies.b={lora_rank:0,lr:1e-3}"]
    return {
        "league": ["+recipe=duel", *small, *full_weights, "arena.off_policy_steps=1"],
        "overlap": ["+recipe=agon", *graded, fast, "arena.off_policy_steps=1"],
        "revise": ["+recipe=revise", *graded, fast],
    }


def config_dir(release, root):
    """Return the `--config-dir` of a release's runs. A user's own recipes are in the archive."""
    return testbed.CONFIGS if release == "0.1.0" else root / "mine"


def unpack(release, root):
    with tarfile.open(HERE / release / "stored.tar.xz") as archive:
        archive.extractall(root, filter="data")
    _replace(root, PLACEHOLDER, str(root))
    return root


def config(release, root, name, *overrides):
    """Compose the config of the command that made a stored run, and that resumes it."""
    command = [*commands(release, root)[name], f"trainer.default_local_dir={root / name / 'run'}", *overrides]
    return compose(command, config_dir(release, root))


def evaluate(run, output):
    """Return what `eval` finds: a game's payoffs by seat, or else the scores."""
    main(["eval", str(run), "--output", str(output)])
    (found,) = json.loads(output.read_text())["runs"]
    return found.get("seats") or found["results"]


def rate(run):
    main(["rate", str(run), "--versions", "2"])
    (ratings,) = (run / "ratings").glob("*.json")
    return json.loads(ratings.read_text())


def search(index, query):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["search", str(index), query])
    return printed.getvalue()


def leaves(value, path=()):
    """Return the values in nested dicts and lists, by their paths."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {found: leaf for key, item in items for found, leaf in leaves(item, (*path, key)).items()}


def _replace(root, pattern, new):
    for path in root.rglob("*"):
        if path.suffix in (".yaml", ".json", ".jsonl", ".md"):
            text, count = re.subn(pattern, lambda _: new, path.read_text())
            if count:
                path.write_text(text)


def _write_inputs(root):
    """Write the model, the data and the user's own files, and return the corpus to index."""
    from benchmarks.tiny_model import save_tiny_model

    save_tiny_model(root / "model", width=8, layers=1, initializer_range=0.3)
    write_problems(root / "problems.jsonl", 10)
    shutil.copy(TOY / "toy.py", root)
    shutil.copytree(HERE / "mine", root / "mine")
    shutil.copy(TOY / "duel.py", root / "mine")
    shutil.copy(TOY / "recipe/duel.yaml", root / "mine/recipe")
    corpus = root / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in CORPUS))
    return corpus


def _make(release, root):
    main(["index", str(_write_inputs(root)), str(root / "index")])
    expected = {"search": {query: search(root / "index", query) for query in QUERIES}, "eval": {}, "rate": {}}
    for name, overrides in commands(release, root).items():
        run = root / name / "run"
        start(root / name, *overrides, configs=config_dir(release, root))
        expected["eval"][name] = evaluate(run, root / "eval.json")
        if (run / "league").exists():
            expected["rate"][name] = rate(run)
        for unneeded in ("verl.log", "report.html"):
            (run / unneeded).unlink()
    (root / "eval.json").unlink()
    (root / "expected.json").write_text(json.dumps(expected, indent=2))


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return None if "__pycache__" in member.name else member


def _pack(root, target):
    _replace(root, re.escape(str(root)), PLACEHOLDER)
    # A saved config also names the temporary folder of its start, which is gone.
    _replace(root, rf"{re.escape(tempfile.gettempdir())}/verl-arena-\w+", f"{PLACEHOLDER}/gone")
    target.parent.mkdir(exist_ok=True)
    with tarfile.open(target, "x:xz") as archive:
        for name in sorted(os.listdir(root)):
            archive.add(root / name, name, filter=_anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _make(sys.argv[1], Path(scratch))
        _pack(Path(scratch), HERE / sys.argv[1] / "stored.tar.xz")
