"""`verl-arena check`, and with it every paper-scale config on 1 and on 8 GPUs."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import Gemma3Config, LlamaConfig

from benchmarks.shapes import QWEN3_06B, QWEN3_8B, qwen3
from tests.e2e import baselines
from tests.e2e.runs import GAMES, RECIPES, ROOT, write_problems
from tests.support import add_checkpoint, json_server, open_config
from verl_arena import write_lines
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.launch.attention import FLASH
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.opening import open_run
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.tools.byte_tokens import byte_tokenizer
from verl_arena.tools.main import main

ON_A_GPU = ["hardware=gpu", "trainer.n_gpus_per_node=1", "--elsewhere"]
SHAPES = {
    "model": qwen3(QWEN3_06B),
    "Qwen/Qwen3-0.6B": qwen3(QWEN3_06B),
    "Qwen/Qwen3-1.7B": qwen3(QWEN3_06B | {"hidden_size": 2048, "intermediate_size": 6144}),
    "Qwen/Qwen3-4B-Base": qwen3(
        QWEN3_8B | {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True}
    ),
    "Qwen/Qwen3-8B": qwen3(QWEN3_8B),
    "meta-llama/Llama-3.2-3B-Instruct": LlamaConfig(
        vocab_size=128_256,
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=28,
        num_attention_heads=24,
        num_key_value_heads=8,
        max_position_embeddings=131_072,
        tie_word_embeddings=True,
        architectures=["LlamaForCausalLM"],
    ),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Stand-ins for what the hub would give: models' shapes with no weights, problems, and a corpus."""
    folder = tmp_path_factory.mktemp("inputs")
    for name, shape in SHAPES.items():
        shape.save_pretrained(folder / name)
        byte_tokenizer().save_pretrained(folder / name)
    write_problems(folder / "problems.jsonl", 500)
    programs = ({"question": f"Add {n}.", "answer": {"inputs": ["1"], "outputs": [f"{n + 1}"]}} for n in range(500))
    write_lines(folder / "programs.jsonl", programs)
    passages = ({"id": n, "contents": f"Place {n}\nPlace {n} lies on river {n % 7}."} for n in range(700))
    write_lines(folder / "corpus.jsonl", passages)
    return folder


@pytest.fixture
def overrides(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def overrides(recipe, *more):
        if recipe in GAMES:
            return [f"+recipe={recipe}", f"{MODEL}.path={inputs / 'model'}", *more]
        problems = "programs.jsonl" if recipe == "agon_code" else "problems.jsonl"
        data = inputs / ("corpus.jsonl" if recipe.startswith("scope") else problems)
        stand_ins = [f"{MODEL}.path={inputs / 'model'}", f"data.train_files={data}", "data.val_files=null"]
        if recipe == "scope_given_tasks":
            stand_ins.append("arena.recipe.tasks=[preset:facts/train]")
        if recipe == "distill":
            stand_ins.append(f"distillation.teacher_models.teacher_model.model_path={inputs / 'Qwen/Qwen3-8B'}")
        if recipe == "distill_team":
            stand_ins += [baselines.team(tmp_path / "team.jsonl"), "data.train_batch_size=2"]
        return [f"+recipe={recipe}", *stand_ins, *more]

    return overrides


@pytest.fixture
def check(overrides, capsys):
    def check(recipe, *more):
        main(["check", *overrides(recipe, *more)])
        return capsys.readouterr().out

    return check


def stated_cards():
    """Read the table in the docs: the number of 80 GiB cards for each config that needs more than one."""
    table = (ROOT / "docs/gpu.md").read_text()
    return {
        tuple(row[:2]): int(row[2]) for row in re.findall(r"^\| `\+recipe=(\w+) scale=(\w+)` \| (\d+) ", table, re.M)
    }


PAPER_SCALES = [(recipe, "paper") for recipe in RECIPES] + [("scope", "full")]


@pytest.mark.paper
@pytest.mark.parametrize("on_a_whole_node", [False, True])
@pytest.mark.parametrize(("recipe", "scale"), PAPER_SCALES)
def test_every_paper_scale_config_fits_its_stated_cards(check, inputs, recipe, scale, on_a_whole_node, request):
    if recipe == "agon_code":
        request.getfixturevalue("bubblewrap")
    gpus = 8 if on_a_whole_node else stated_cards().get((recipe, scale), 1)
    named = compose([f"+recipe={recipe}", "hardware=gpu", f"scale={scale}"]).actor_rollout_ref.model.path
    cards = ["hardware=gpu", f"trainer.n_gpus_per_node={gpus}", "--elsewhere", "--gpu-memory", "80"]
    printed = check(recipe, f"scale={scale}", f"{MODEL}.path={inputs / named}", *cards)
    assert f"bf16 on {gpus} rank" in printed
    assert "packed sequences on FlashAttention\n" in printed
    assert "vllm sampler" in printed
    assert int(re.search(r"([\d,]+) sequences of .* fit in a rollout server at once", printed)[1].replace(",", "")) >= 8
    assert re.search(r"^generations (about|at most) \d", printed, re.MULTILINE)
    assert "note:" not in printed and printed.endswith("from starting.\n")


def test_golds_that_the_reward_cannot_read_are_refused_with_their_line(check, inputs, bubblewrap):
    with pytest.raises(SystemExit, match=r"problems.jsonl, line \d+: .*The code reward needs a ground truth like"):
        check("agon_code", *ON_A_GPU, f"data.train_files={inputs / 'problems.jsonl'}")


def test_the_plan_has_the_models_roles_problems_generations_and_memory(check):
    printed = check("agon", *ON_A_GPU)
    assert "drafter: a/b, challenger: b/a" in printed and "450 problems to train on, 50 to validate on" in printed
    assert "about 256 per step (2 per episode" in printed
    # Qwen3-0.6B has 596 M weights, and each of two adapters 16 x 22,528 x 28.
    assert "weights 2.30 GiB, gradient and optimizer 0.19 GiB" in printed
    # 28 layers x 2 x 8 heads x 128 x 2 bytes x 16,384 tokens.
    assert "sampling: weights 1.17 GiB, KV cache per full-length sequence 1.75 GiB" in printed
    assert "The GPU memory size is unknown" in printed
    assert not Path("runs").exists()


def test_a_run_on_cpus_has_an_estimate_and_no_cards(check):
    assert "estimated for each rank, without Python and Ray" in check("agon", "hardware=cpu")
    with pytest.raises(SystemExit, match="--gpu-memory is for a run on GPUs"):
        check("agon", "hardware=cpu", "--gpu-memory", "80")


def test_a_model_of_several_modalities_is_planned_too(check):
    Gemma3Config(architectures=["Gemma3ForConditionalGeneration"]).save_pretrained("other")
    byte_tokenizer().save_pretrained("other")
    printed = check("agon", f"{MODEL}.path=other", *ON_A_GPU, "--gpu-memory", "80")
    assert "no shared prefixes: it has several parts" in printed
    assert "fit in a rollout server at once" in printed


def test_replays_are_counted_and_neither_an_endpoint_nor_the_reward_is_called(check):
    Path("reward.py").write_text("def compute_score(**arguments):\n    raise SystemExit('called')\n")
    calls = []
    with json_server(calls.append) as url:
        judge = f"+arena.roles.judge.endpoint={{url:'{url}',model:m}}"
        printed = check("shapley", *ON_A_GPU, judge, "reward.custom_reward_function.path=reward.py")
    assert float(re.search(r"\(([\d.]+) per episode", printed)[1]) > 8 and calls == []


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=40 * 2**30))


def test_this_machines_gpu_is_planned_for_and_gets_flash_attention_without_a_build(check, one_gpu):
    printed = check("agon", f"{ROLLOUT}.name=embedded", "algorithm.adv_estimator=gae")
    assert "hardware=gpu (detected)" in printed
    assert printed.count(" packed sequences on FlashAttention\n") == 2
    assert "estimated for each GPU of 40 GiB" in printed


def test_the_number_of_gpus_is_written_down_before_ray_starts(overrides, one_gpu, monkeypatch):
    config = compose(overrides("agon", f"{ROLLOUT}.name=embedded"))
    prepare(config)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert config.trainer.n_gpus_per_node == config.actor_rollout_ref.rollout.n_gpus_per_node == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.n_gpus_per_node=2", "trainer.n_gpus_per_node=2, and torch sees 1 GPUs"),
        (
            f"{MODEL}.override_config.attn_implementation={FLASH} {MODEL}.use_remove_padding=false",
            "flash-attn is missing",
        ),
        ("arena.gpu_memory=4", "does not fit GPUs of 4.00 GiB"),
        (f"{ROLLOUT}.nnodes=1", "the run needs 2 GPUs, and torch sees 1"),
        (f"{ACTOR}.ulysses_sequence_parallel_size=2", "above 1 needs FlashAttention"),
        (f"{ACTOR}.use_dynamic_bsz=false", "verl rejects this config"),
        (f"{ACTOR}.loss_agg_mode=sum", "verl rejects this config"),
        (f"+{ROLLOUT}.novelty=1", "novelty"),
        (f"{MODEL}.target_modules=[nowhere]", "nowhere"),
        (f"{ROLLOUT}.gpu_memory_utilization=50", "gpu_memory_utilization must be in"),
        ("data.max_prompt_length=${gone}", "gone"),
    ],
)
def test_a_config_that_would_fail_later_fails_here(check, one_gpu, override, message):
    with pytest.raises(SystemExit, match=re.escape(message)):
        check("agon", f"{ROLLOUT}.name=embedded", *override.split())


def test_a_recipe_with_a_broken_interpolation_is_refused_by_its_key(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/mine.yaml").write_text('data:\n  train_files: "${oc.env:DATA"\n')
    with pytest.raises(SystemExit, match="data.train_files"):
        main(["check", "--config-dir", str(tmp_path), "+recipe=mine"])


def test_it_finds_the_checkpoint_and_a_run_that_holds_the_folder(check, overrides, tiny):
    small = ["hardware=cpu", f"{MODEL}.path={tiny}"]
    add_checkpoint(open_config(compose(overrides("agon", *small))), tiny, 2)
    assert "resuming after step 2" in check("agon", *small)
    config = compose(overrides("agon", *small))
    with open_run(prepare(config), config), pytest.raises(SystemExit, match="Another run is using"):
        check("agon", *small)


def test_verls_older_name_for_the_schedule_is_honoured(overrides):
    config = compose(overrides("agon", "hardware=cpu", f"{ACTOR}.optim.warmup_style=cosine"))
    prepare(config)
    assert {policy.schedule for policy in config.arena.policies.values()} == {"cosine"}


@pytest.mark.paper
def test_scopes_full_scale_trains_two_whole_models_beside_a_frozen_judge(check):
    printed = check("scope", "scale=full", *ON_A_GPU)
    assert all(
        held in printed for held in ("full fine-tuning for challenger", "full fine-tuning for solver", ", frozen, ")
    )
    assert compose(["+recipe=scope", "scale=full"]).actor_rollout_ref.actor.optim.lr == 1e-6


def test_fused_kernels_give_way_to_our_output_layer_with_a_note(overrides):
    config = compose(overrides("kuhn", f"{MODEL}.use_fused_kernels=true", *ON_A_GPU[:2]))
    assert f"note: {MODEL}.use_fused_kernels has no effect" in "\n".join(prepare(config, elsewhere=True).header)
    assert not config.actor_rollout_ref.model.use_fused_kernels


def test_distillation_on_a_gpu_gets_passes_whose_logits_fit(overrides):
    key = "actor_rollout_ref.rollout.max_num_batched_tokens"
    config = compose(overrides("distill", f"{key}=16384", *ON_A_GPU[:2]))
    assert f"note: {key} is set to 2048" in "\n".join(prepare(config, elsewhere=True).header)
    assert config.actor_rollout_ref.rollout.max_num_batched_tokens == 2048


def test_sequence_parallelism_is_refused_for_a_game_with_choices_and_not_for_one_in_free_text(check):
    split = [f"{ACTOR}.ulysses_sequence_parallel_size=2", f"{MODEL}.override_config.attn_implementation={FLASH}"]
    split += ["hardware=gpu", "trainer.n_gpus_per_node=2", "--elsewhere"]
    assert "needs verl's own forward pass" in check("textarena", *split)
    with pytest.raises(SystemExit, match="ulysses_sequence_parallel_size of 1"):
        check("kuhn", *split)
