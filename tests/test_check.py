"""`verl-arena check`, and with it every paper-scale config on 1 and on 8 GPUs."""

import re
import sys
from pathlib import Path

import pytest
import torch
from transformers import Gemma3Config, Qwen3Config

from tests.e2e.runs import GAMES, RECIPES, write_problems
from tests.support import add_checkpoint, json_server, open_config
from verl_arena import write_lines
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.opening import open_run
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.tools.byte_tokens import byte_tokenizer
from verl_arena.tools.main import main

ON_A_GPU = ["hardware=gpu", "trainer.n_gpus_per_node=1", "--elsewhere"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Stand-ins for what the hub would give: a model of Qwen3-0.6B's shape with no weights, problems, and a corpus."""
    folder = tmp_path_factory.mktemp("inputs")
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "head_dim": 128}
    shape |= {"num_attention_heads": 16, "num_key_value_heads": 8, "architectures": ["Qwen3ForCausalLM"]}
    Qwen3Config(**shape, tie_word_embeddings=True, max_position_embeddings=40960).save_pretrained(folder / "model")
    byte_tokenizer().save_pretrained(folder / "model")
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
        return [f"+recipe={recipe}", *stand_ins, *more]

    return overrides


@pytest.fixture
def check(overrides, capsys):
    def check(recipe, *more):
        main(["check", *overrides(recipe, *more)])
        return capsys.readouterr().out

    return check


@pytest.mark.paper
@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_paper_scale_config_passes(check, recipe, gpus, request):
    if recipe == "agon_code":
        request.getfixturevalue("bubblewrap")
    printed = check(recipe, "hardware=gpu", "scale=paper", f"trainer.n_gpus_per_node={gpus}", "--elsewhere")
    assert f"bf16 on {gpus} rank" in printed and "packed sequences" in printed and "vllm sampler" in printed
    assert re.search(r"^generations (about|at most) \d", printed, re.MULTILINE)
    assert "note:" not in printed and printed.endswith("from starting.\n")


def test_golds_that_the_reward_cannot_read_are_refused_with_their_line(check, inputs, bubblewrap):
    with pytest.raises(SystemExit, match=r"problems.jsonl, line \d+: .*The code reward needs a gold like"):
        check("agon_code", *ON_A_GPU, f"data.train_files={inputs / 'problems.jsonl'}")


def test_the_plan_has_the_models_roles_problems_generations_and_memory(check):
    printed = check("agon", *ON_A_GPU)
    assert "drafter: a/b, challenger: b/a" in printed and "450 to train, 50 to validate" in printed
    assert "about 256 a step (2 an episode" in printed
    # Qwen3-0.6B has 596 M weights. Rank 16 on its seven layers is 16 x 22,528 x 28.
    assert "596.0 M in the base, and 10.09 M in each policy" in printed
    assert "base 2.22 GiB, policies 0.26 GiB" in printed
    # 28 layers x 2 x 8 heads x 128 x 2 bytes x 16,384 tokens.
    assert "sampling 1.11 GiB, and 1.75 GiB for each answer" in printed
    assert not Path("runs").exists()


def test_ranks_share_the_base_and_the_critic(check):
    printed = check("agon", *ON_A_GPU, "trainer.n_gpus_per_node=4", "algorithm.adv_estimator=gae")
    assert "base 0.56 GiB, policies 0.07 GiB, critic 2.22 GiB" in printed


def test_a_model_of_several_modalities_passes_with_no_estimate(check):
    Gemma3Config(architectures=["Gemma3ForConditionalGeneration"]).save_pretrained("other")
    byte_tokenizer().save_pretrained("other")
    printed = check("agon", *ON_A_GPU, f"{MODEL}.path=other")
    assert "memory      unknown for a model of the type gemma3" in printed and printed.endswith("from starting.\n")


def test_replays_are_counted_and_neither_an_endpoint_nor_the_reward_is_called(check):
    Path("reward.py").write_text("def compute_score(**arguments):\n    raise SystemExit('called')\n")
    calls = []
    with json_server(calls.append) as url:
        judge = f"+arena.roles.judge.endpoint={{url:'{url}',model:m}}"
        printed = check("shapley", *ON_A_GPU, judge, "reward.custom_reward_function.path=reward.py")
    assert float(re.search(r"\(([\d.]+) an episode", printed)[1]) > 8 and calls == []


@pytest.fixture
def one_small_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("verl_arena.plugins.launch.forecast.device_memory", lambda _: 4 * 2**30)
    monkeypatch.setitem(sys.modules, "flash_attn", None)


def test_a_gpu_without_flash_attn_gets_sdpa_and_a_small_one_a_warning(check, one_small_gpu):
    printed = check("agon", f"{ROLLOUT}.name=embedded", "algorithm.adv_estimator=gae")
    assert "hardware=gpu (detected)" in printed
    assert printed.count(" packed sequences on SDPA (flash-attn is not installed)") == 2
    assert printed.count("warning: this GPU has 4.00 GiB") == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.n_gpus_per_node=2", "trainer.n_gpus_per_node=2, and torch sees 1 GPUs"),
        (f"{MODEL}.override_config.attn_implementation=flash_attention_2", "flash-attn is not installed. Unset it"),
        (f"{ROLLOUT}.nnodes=1", "the run takes 2 GPUs, and torch sees 1"),
        (f"{ACTOR}.ulysses_sequence_parallel_size=2", "above 1 needs FlashAttention"),
        (f"{ACTOR}.use_dynamic_bsz=false", "verl refuses this config"),
        (f"{ACTOR}.loss_agg_mode=sum", "verl refuses this config"),
        (f"+{ROLLOUT}.novelty=1", "novelty"),
        (f"{MODEL}.target_modules=[nowhere]", "nowhere"),
        (f"{ROLLOUT}.gpu_memory_utilization=50", "gpu_memory_utilization must be in"),
        ("data.max_prompt_length=${gone}", "gone"),
    ],
)
def test_a_config_that_would_fail_later_fails_here(check, one_small_gpu, override, message):
    with pytest.raises(SystemExit, match=re.escape(message)):
        check("agon", f"{ROLLOUT}.name=embedded", override)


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
    assert all(held in printed for held in ("all weights for challenger", "all weights for solver", ", frozen, "))
    assert compose(["+recipe=scope", "scale=full"]).actor_rollout_ref.actor.optim.lr == 1e-6


def test_fused_kernels_are_refused_for_a_game_with_choices_and_not_for_one_in_free_text(overrides):
    fused = f"{MODEL}.use_fused_kernels=true"
    main(["check", *overrides("textarena", fused), *ON_A_GPU])
    with pytest.raises(SystemExit, match="use_fused_kernels=false"):
        main(["check", *overrides("kuhn", fused), *ON_A_GPU])
