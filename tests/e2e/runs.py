"""Starting real runs, and reading what they leave."""

import gzip
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch
import yaml
from safetensors.torch import load_file

ROOT = Path(__file__).parents[2]
TOY = Path(__file__).parent / "toy"
RECIPES = sorted(path.stem for path in (ROOT / "configs/recipe").glob("*.yaml") if path.stem != "verl")
"""Those that have scales. `verl` has only what its user gives it."""
GAMES = ("kuhn", "openspiel", "textarena", "tictactoe")
DEVICE_VARIABLE = "GPU_TESTS_DEVICE"
"""With `cpu`, the GPU tests run on the twin. Only with `cuda` does any test see a GPU."""
SECRETS = {"JUDGE_PASS": "correct-horse", "JUDGE_TOKEN": "tok-3f9a1c77"}
WITH_SECRETS = [
    "reward.custom_reward_function.name=coin_with_keys",
    "+reward.custom_reward_function.reward_kwargs.phrase=${oc.env:JUDGE_PASS}",
    # As when the shell has expanded the variable.
    f"+reward.custom_reward_function.reward_kwargs.header='Bearer {SECRETS['JUDGE_TOKEN']}'",
]


def launch(folder, *overrides, env=None, configs=TOY, sealed=False):
    """Start verl's own entry point in `folder`, with `folder/run` as the run folder.

    A sealed start has no wrapper to keep it local. It has a network of its own, and leaves `folder/network.json`.
    """
    folder.mkdir(exist_ok=True)
    wrapper = _sealed(folder) if sealed else [ROOT / "scripts/local-only"]
    command = [*wrapper, sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", configs]
    return subprocess.Popen(
        [*command, *overrides, "trainer.default_local_dir=run"],
        cwd=folder,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job inherits an order to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def _sealed(folder):
    """The tests themselves run under `scripts/local-only`, so its settings are undone."""
    (folder / "home").mkdir()
    set_by_wrapper = re.findall(r"\b([A-Z_]+)=[\w.]+ ", (ROOT / "scripts/local-only").read_text())
    plain = ["env", *(f"--unset={name}" for name in [*set_by_wrapper, "RAY_ADDRESS"]), f"HOME={folder / 'home'}"]
    watcher = [sys.executable, Path(__file__).with_name("sealed.py"), folder / "network.json"]
    return ["unshare", "--net", "--mount", "--map-root-user", *watcher, *plain]


def check_stayed_on_its_machine(folder):
    network = json.loads((folder / "network.json").read_text())
    assert any("raylet" in process for process in network["listening"].values())
    on_loopback = re.compile(r"\w+ (127\.0\.0\.1|\[::1]|\[::ffff:127\.0\.0\.1]):\d+")
    assert {name: process for name, process in network["listening"].items() if not on_loopback.fullmatch(name)} == {}
    assert network["sent"] == []
    # torch asks for the name of 127.0.0.1, and gloo for the machine's own address.
    about_itself = ("1.0.0.127.in-addr.arpa", socket.gethostname())
    assert [name for name in network["asked"] if not name.startswith(about_itself)] == []


def check_no_secret_in(*paths):
    for value in SECRETS.values():
        assert [path for path in paths if path.is_file() and value.encode() in content_of(path)] == []


def launch_study(folder, overrides, arms, seeds=(1, 2), **more):
    """Write `mine.yaml` and start its study, in `folder/runs/mine`."""
    study = {"claim": "Nothing differs.", "seeds": list(seeds), "overrides": overrides, "arms": arms, **more}
    (folder / "mine.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    command = [ROOT / "scripts/local-only", Path(sys.executable).with_name("verl-arena"), "study", "mine.yaml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, "--config-dir", TOY], cwd=folder, **pipes)


def train_in_one_start(folder, overrides, arms, metric, status=0, seed=42):
    """Train several runs as a study, on one start of verl. Return their folders by arm, and what was printed.

    `arms` gives each run's recipe, and then its overrides. A run that fails ends the start, so it must be the last.
    """
    written = {name: {"recipe": recipe, "overrides": more} for name, (recipe, *more) in arms.items()}
    done = finish(launch_study(folder, overrides, written, seeds=[seed], metric=metric), folder, check=False)
    log = folder / "runs/mine/verl.log"
    assert done.returncode == status, done.stdout + done.stderr + (log.read_text()[-6000:] if log.exists() else "")
    assert "in 1 start of verl" in done.stdout, done.stdout
    return {name: folder / f"runs/mine/arms/{name}/seed-{seed}" for name in arms}, done.stdout


def wait_for(path, process):
    deadline = time.monotonic() + 600
    while not path.exists():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start(folder, *overrides, check=True, **options):
    return finish(launch(folder, *overrides, **options), folder, check)


def finish(process, folder, check=True, timeout=900):
    try:
        printed = process.communicate(timeout=timeout)
    finally:
        process.kill()
    done = subprocess.CompletedProcess(process.args, process.returncode, *printed)
    log = folder / "run/verl.log"
    assert not check or done.returncode == 0, (
        done.stdout + done.stderr + (log.read_text()[-6000:] if log.exists() else "")
    )
    return done


def end_tree(started):
    """Kill a process of ours, and all that it started."""
    with suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(started.pid).children(recursive=True), started]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    started.wait()


def strays(mark, seconds):
    """The processes of a start that outlive it by so many seconds. They are then ended."""
    deadline = time.monotonic() + seconds
    while True:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("FAULT_MARK") == mark:
                    found.append(process)
        if not found or time.monotonic() > deadline:
            for process in found:
                with suppress(psutil.Error):
                    process.kill()
            return [process.pid for process in found]
        time.sleep(0.5)


def probed(module="probes", **env):
    """The override and environment that swap in the trainer of a module in `toy/`."""
    paths = [str(TOY), *filter(None, [env.pop("PYTHONPATH", None), os.environ.get("PYTHONPATH")]), str(ROOT)]
    return f"trainer.v1.trainer_mode=${{arena.trainer:{module}}}", {"PYTHONPATH": os.pathsep.join(paths), **env}


def small_agon(model, problems):
    """Agon on a random model, with a reward that it earns about half the time."""
    return [
        "+recipe=agon",
        "scale=demo",
        f"actor_rollout_ref.model.path={model}",
        f"data.train_files={problems}",
        f"reward.custom_reward_function.path={TOY / 'toy.py'}",
        "reward.custom_reward_function.name=coin",
        "arena.reward.range=[-1,1]",
        "arena.data.held_out=2",
        "arena.prompts.solve_examples=[]",
        "arena.prompts.challenge_examples=[]",
        "arena.policies.a.init_std=0.02",
        "arena.policies.b.init_std=0.02",
        "data.train_batch_size=2",
        "data.max_response_length=12",
        "actor_rollout_ref.rollout.n=5",
        "actor_rollout_ref.rollout.top_p=1",
        "actor_rollout_ref.actor.optim.lr=3e-3",
        "trainer.max_actor_ckpt_to_keep=null",
        "trainer.save_freq=1",
    ]


def copy_checkout(folder):
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__"))
    return folder


def write_problems(path, count):
    path.write_text(
        "".join(json.dumps({"question": f"What is {n} + 1?", "answer": n + 1}) + "\n" for n in range(count))
    )
    return path


def lines(path):
    return [json.loads(line) for line in content_of(path).splitlines()]


def content_of(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def steps(run):
    return [row for row in lines(run / "metrics.jsonl") if row["step"] > 0]


def tensors(run, step, policy):
    """A policy's weights and optimizer state in one dict."""
    folder = run / f"global_step_{step}"
    weights = load_file(folder / "policies" / policy / "adapter_model.safetensors")
    return weights | load_file(folder / "optimizer" / f"{policy}.safetensors")


def relative_difference(first, second, suffix):
    assert first.keys() == second.keys()
    names = [name for name in first if name.endswith(suffix)]
    a, b = (torch.cat([side[name].flatten() for name in names]) for side in (first, second))
    return float((a - b).norm() / a.norm())


def peft_logprobs(base, adapter, prompt_ids, ids, temperature):
    """What plain transformers and peft make of a sampled answer."""
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = PeftModel.from_pretrained(model, adapter) if adapter else model
    with torch.no_grad():
        logits = model(torch.tensor([[*prompt_ids, *ids]])).logits[0, len(prompt_ids) - 1 : -1]
    return (logits / temperature).log_softmax(-1).gather(-1, torch.tensor(ids)[:, None])[:, 0]


def check_sampler_probes(run, base, last_step, tolerance):
    """What `probes.py` sampled before and after training is what each saved policy, and no other, would sample."""
    report = json.loads((run / "probes.json").read_text())
    prompt = report["prompt"]

    def gap(answer, step, policy):
        adapter = None if policy == "base" else run / f"global_step_{step}/policies/{policy}"
        expected = peft_logprobs(base, adapter, prompt, answer["ids"], 0.6)
        return float((expected - torch.tensor(answer["logprobs"])).abs().max())

    policies = ("a", "b", "base")
    for step in (0, last_step):
        for policy in policies:
            answer = report[str(step)][policy]
            assert gap(answer, step, policy) < tolerance
            assert all(gap(answer, step, other) > 2 * tolerance for other in policies if other != policy)
    # The prompt is long and was sampled before, so a stale prefix cache or a stale adapter would show here.
    assert all(gap(report[str(last_step)][policy], 0, policy) > 2 * tolerance for policy in "ab")
    for policy in policies:
        adapter = None if policy == "base" else run / f"global_step_{last_step}/policies/{policy}"
        expected = peft_logprobs(base, adapter, prompt, report["given"], 1)
        assert (expected - torch.tensor(report["scored"][policy])).abs().max() < tolerance
    assert "holds no policy 'nobody'" in report["unknown"]
    assert report["held"]["ids"] in ([50], [60]) and not set(report["free"]["ids"]) <= {50, 60}
    assert report["other_seed"]["ids"] != report["whole"]["ids"]
    assert report["whole"]["truncated"] and not report["stopped"]["truncated"]
    assert report["stopped_text"].endswith(report["stop"]) and report["stopped_text"].count(report["stop"]) == 1
    return report
