"""What a user of a release has on disk: run folders and an index, with what that release made of them.

    scripts/local-only .venv/bin/python -m tests.release.stored

writes `VERSION/stored.tar.xz` with the installed version. An archive is made once, at its release, and never again.
"""

import contextlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from tests.e2e.runs import TOY, start, write_problems
from verl_arena.tools.main import main

HERE = Path(__file__).parent
PLACEHOLDER = "@STORED@"
"""Stands for the folder that the archive is unpacked in, since a run folder names its inputs by absolute paths."""
QUERIES = ("Who is Bo?", "red", "Kim is tan", "nothing here")


def commands(root):
    """The overrides of each stored run, by its folder's name. Every step has a checkpoint."""
    shared = [
        "hardware=cpu",
        "actor_rollout_ref.model.lora_rank=2",
        "trainer.save_freq=1",
        "trainer.max_actor_ckpt_to_keep=2",
    ]
    small = [
        *shared,
        f"actor_rollout_ref.model.path={root}/model",
        f"data.train_files={root}/problems.jsonl",
        f"reward.custom_reward_function={{path:{root}/toy.py,name:coin}}",
        "arena.reward.range=[-1,1]",
        "arena.data.held_out=4",
        "data.max_response_length=8",
        "actor_rollout_ref.rollout.n=4",
        "trainer.total_training_steps=3",
    ]
    by_rollouts = ["arena.credit.blame.judge.role=null", "arena.credit.blame.judge.rollouts=1"]
    return {
        "agon": ["+recipe=agon", *small, "actor_rollout_ref.actor.optim.lr=1e-2"],
        "ppo": ["+recipe=grpo", *small, "algorithm.adv_estimator=gae"],
        "routing": ["+recipe=cofi_routing", *small],
        "shapley": ["+recipe=shapley", *small, *by_rollouts, "data.max_prompt_length=900"],
        "scope": ["+recipe=scope", "scale=testbed", *shared, "arena.recipe.held_out=1"],
    }


def unpack(version, root):
    with tarfile.open(HERE / version / "stored.tar.xz") as archive:
        archive.extractall(root, filter="data")
    _replace(root, PLACEHOLDER, str(root))
    return root


def evaluate(run, output):
    main(["eval", str(run), "--output", str(output)])
    return json.loads(output.read_text())["runs"][0]["results"]


def search(index):
    found = {}
    for query in QUERIES:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main(["search", str(index), query])
        found[query] = printed.getvalue()
    return found


def _replace(root, old, new):
    for path in root.rglob("*"):
        if path.suffix in (".yaml", ".json", ".jsonl") and old in (text := path.read_text()):
            path.write_text(text.replace(old, new))


def _make(root):
    from benchmarks import facts, testbed
    from benchmarks.tiny_model import save_tiny_model

    save_tiny_model(root / "model", width=8, layers=1, initializer_range=0.3)
    facts.build(root / "scope" / testbed.FOLDER)
    write_problems(root / "problems.jsonl", 10)
    shutil.copy(TOY / "toy.py", root)
    main(["index", str(root / "scope" / testbed.FOLDER / "facts.jsonl"), str(root / "index")])
    expected = {"search": search(root / "index"), "eval": {}}
    for name, overrides in commands(root).items():
        start(root / name, *overrides, configs=testbed.CONFIGS)
        expected["eval"][name] = evaluate(root / name / "run", root / "eval.json")
        for unneeded in ("verl.log", "report.html"):
            (root / name / "run" / unneeded).unlink()
    (root / "eval.json").unlink()
    (root / "expected.json").write_text(json.dumps(expected, indent=2))
    _replace(root, str(root), PLACEHOLDER)


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return None if "__pycache__" in member.name else member


if __name__ == "__main__":
    target = HERE / metadata.version("verl-arena") / "stored.tar.xz"
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        _make(Path(scratch))
        with tarfile.open(target, "x:xz") as archive:
            for name in sorted(os.listdir(scratch)):
                archive.add(Path(scratch, name), name, filter=_anonymous)
