"""`verl-arena eval` and `verl-arena export`, on a run folder with random adapters."""

import json
import random
import re

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.adapters import random_adapter
from tests.e2e.runs import peft_logprobs, write_problems
from tests.support import add_checkpoint, json_server, open_config
from verl_arena.hydra_config.compose import compose
from verl_arena.results.intervals import estimate_of, paired_difference
from verl_arena.samplers import endpoint
from verl_arena.tools.main import main
from verl_arena.types.sampling import Completion
from verl_arena.utils import retry


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")
    overrides = [
        "+recipe=agon",
        "hardware=cpu",
        f"actor_rollout_ref.model.path={tiny}",
        f"data.train_files={write_problems(folder / 'problems.jsonl', 20)}",
        "arena.data.held_out=10",
        "data.max_response_length=6",
        f"trainer.default_local_dir={folder / 'run'}",
    ]
    plan = open_config(compose(overrides))
    add_checkpoint(plan, tiny, 1)
    add_checkpoint(plan, tiny, 2)
    return plan.run.path


@pytest.fixture
def server(tiny, monkeypatch):
    """Serves `a`, which is always right, and `b` and the base, which never are. Its first answer is an error."""
    tokenizer, faults = AutoTokenizer.from_pretrained(tiny), [503]
    monkeypatch.setattr(retry, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(endpoint, "AT_THE_START", 0.01)

    def answer(request):
        if faults:
            return faults.pop()
        if not request.json:
            return {"data": [{"id": name} for name in ("a", "b", str(tiny))]}
        number = int(tokenizer.decode(request.json["prompt"]).split("What is ")[1].split()[0])
        text = f"#### {number + 1:02}" if request.json["model"] == "a" else "no idea!!"
        return {"choices": [{"text": text, "finish_reason": "stop"}]}

    with json_server(answer) as url:
        yield f"{url}/v1", faults


def evaluate(tmp_path, *arguments):
    main(["eval", *map(str, arguments), "--output", str(tmp_path / "out.json")])
    return json.loads((tmp_path / "out.json").read_text())


def test_each_policy_alone_both_directions_tokens_and_a_paired_comparison(run, server, tmp_path, capsys):
    report = evaluate(tmp_path, run, "--endpoint", server[0], "--against", "base")
    rows = {row["name"]: row for row in report["runs"][0]["results"]}
    assert {name: row["pass@1"]["mean"] for name, row in rows.items()} == {
        "a alone": 1,
        "b alone": 0,
        "drafter a, challenger b": 0,
        "drafter b, challenger a": 1,
        "mean of seatings": 0.5,
    }
    assert rows["drafter a, challenger b"]["tokens"] == {"drafter": 7, "challenger": 9}
    assert (rows["a alone"]["total_tokens"], rows["mean of seatings"]["total_tokens"]) == (7, 16)
    assert (report["comparison"]["difference"]["mean"], report["comparison"]["better"]) == (0.5, 10)
    printed = capsys.readouterr().out
    assert "100.0%  [72.2%, 100.0%]" in printed
    assert re.search(r"agon/leak_rate +0.000 +\[0.000, 0.278\]", printed)


def test_an_endpoint_that_lacks_a_policy_or_keeps_failing_is_an_error(run, server, tmp_path):
    url, faults = server
    with pytest.raises(SystemExit, match="the policy 'b' should be there as 'mine'"):
        evaluate(tmp_path, run, "--endpoint", url, "--served", "b=mine")
    faults += [500] * 100_000
    with pytest.raises(SystemExit, match="Gave up on .*: status 500"):
        evaluate(tmp_path, run, "--endpoint", url)


def test_two_checkpoints_on_the_embedded_sampler_with_overrides(run, tmp_path):
    coin = ["reward.custom_reward_function.path=pkg://tests.e2e.toy.toy", "reward.custom_reward_function.name=coin"]
    options = ["--limit", "8", *coin, "arena.reward.range=[-1,1]"]
    same = evaluate(tmp_path, run, "--against", run / "global_step_2", *options)["comparison"]
    other = evaluate(tmp_path, run, "--against", run / "global_step_1", *options)["comparison"]
    assert (same["problems"], same["better"], same["worse"]) == (8, 0, 0)
    assert other["better"] + other["worse"] > 0


@pytest.fixture
def warm(tiny, tmp_path):
    """A run whose policy began at 60% and ended at 40%, on a base that gets 20%. Each is scored by what it writes."""
    random_adapter(tiny, 5).save(tmp_path / "start")
    problems = write_problems(tmp_path / "problems.jsonl", 20)
    overrides = ["+recipe=grpo", "hardware=cpu", f"actor_rollout_ref.model.path={tiny}", "data.max_response_length=6"]
    overrides += [f"data.train_files={problems}", f"data.val_files={problems}"]
    overrides += [f"++arena.policies.a.adapter={tmp_path / 'start'}", "++arena.policies.a.lora_rank=4"]
    overrides += ["actor_rollout_ref.model.lora_alpha=12"]
    plan = open_config(compose([*overrides, f"trainer.default_local_dir={tmp_path / 'run'}"]))
    add_checkpoint(plan, tiny, 2, policies="a")
    return plan.run.path, overrides


@pytest.fixture
def by_adapter(monkeypatch, tiny):
    """In the embedded sampler's place: it gets a share right that depends on which weights a policy was given."""
    shares = {5: 0.6, 20: 0.4}

    class Sampler:
        def __init__(self, *unused):
            self.tokenizer, self.right = AutoTokenizer.from_pretrained(tiny), {"base": 0.2}

        def load_adapter(self, name, adapter):
            (self.right[name],) = (
                s for seed, s in shares.items() if adapter.distance(random_adapter(tiny, seed)) < 1e-4
            )

        async def generate(self, policy, prompt_ids, sampling, seed):
            number = int(self.tokenizer.decode(prompt_ids).rpartition("What is ")[2].split()[0])
            ids = self.tokenizer.encode(f"#### {number + 1 if number < 20 * self.right[policy] else 0}")
            return Completion(ids, [0.0] * len(ids), truncated=False)

    monkeypatch.setattr("verl_arena.samplers.embedded.EmbeddedSampler", Sampler)


def test_a_warm_started_run_that_got_worse_is_shown_as_a_loss(warm, by_adapter, tmp_path, capsys):
    folder, _ = warm
    assert evaluate(tmp_path, folder, "--against", "start")["comparison"]["difference"]["mean"] == pytest.approx(-0.2)
    assert evaluate(tmp_path, folder, "--against", "base")["comparison"]["difference"]["mean"] == pytest.approx(0.2)
    assert capsys.readouterr().out.count("use --against start") == 1


def test_a_recipe_is_scored_with_the_adapters_that_it_starts_from(warm, by_adapter, tmp_path):
    _, overrides = warm
    assert evaluate(tmp_path, *overrides)["runs"][0]["results"][-1]["pass@1"]["mean"] == pytest.approx(0.6)
    assert evaluate(tmp_path, *overrides, "--base")["runs"][0]["results"][-1]["pass@1"]["mean"] == pytest.approx(0.2)


def test_a_saved_run_takes_a_dict_override_as_hydra_reads_it(run, tmp_path):
    (tmp_path / "mine.py").write_text("def f(**arguments):\n    return 1.0\n")
    report = evaluate(tmp_path, run, f"reward.custom_reward_function={{path:{tmp_path}/mine.py,name:f}}", "--limit", 2)
    assert report["runs"][0]["results"][-1]["pass@1"]["mean"] == 1


def test_the_untrained_base_needs_no_run(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_problems(tmp_path / "my problems.jsonl", 3)
    options = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", "--data", data, "--samples", "2"]
    ((row,),) = [entry["results"] for entry in evaluate(tmp_path, "+recipe=grpo", *options)["runs"]]
    assert (row["name"], len(row["per_problem"]), row["samples"]) == ("solver base", 3, 2)


def test_exported_adapters_and_a_merged_model_give_the_checkpoints_log_probs(run, tiny, tmp_path):
    main(["export", str(run), str(tmp_path / "adapters")])
    main(["export", str(run), str(tmp_path / "merged"), "--merge", "--policy", "b"])
    prompt, ids = [5, 6, 7], list(range(20, 40))
    expected = peft_logprobs(tiny, run / "global_step_2/policies/b", prompt, ids, 1)
    assert torch.equal(peft_logprobs(tiny, tmp_path / "adapters/b", prompt, ids, 1), expected)
    assert (peft_logprobs(tmp_path / "merged", None, prompt, ids, 1) - expected).abs().max() < 1e-4
    assert (peft_logprobs(tiny, None, prompt, ids, 1) - expected).abs().max() > 0.1
    assert AutoTokenizer.from_pretrained(tmp_path / "merged").chat_template
    assert not any("lora" in name for name in AutoModelForCausalLM.from_pretrained(tmp_path / "merged").state_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export {run} {run}", "already exists"),
        ("export {run} {new} --merge", "Choose among a, b"),
        ("export {run} {new} --policy c", "no policy 'c'"),
        ("export {new} {new}", "neither a checkpoint nor a run folder"),
        ("eval {run} arena.sead=1", "has no such key"),
    ],
)
def test_mistakes_are_named(run, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments.format(run=run, new=tmp_path / "new").split())
    assert not (tmp_path / "new").exists()


def test_with_one_sample_the_interval_is_wilsons():
    estimate = estimate_of("val/acc", {str(n): [n < 8] for n in range(10)})
    assert (estimate.low, estimate.high) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_intervals_cover_the_truth_when_problems_differ_in_difficulty():
    rng, covered = random.Random(0), [0, 0]
    for _ in range(1000):
        chances = [rng.betavariate(0.3, 0.7) for _ in range(60)]
        first, second = ([sum(rng.random() < p * k for _ in range(4)) / 4 for p in chances] for k in (1, 0.5))
        single = estimate_of("val/acc", {str(n): [k < 4 * share for k in range(4)] for n, share in enumerate(first)})
        paired = paired_difference([a - b for a, b in zip(first, second, strict=True)])
        covered[0] += single.low < 0.3 < single.high
        covered[1] += paired.low < 0.15 < paired.high
    assert all(925 < count < 985 for count in covered)
