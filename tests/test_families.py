"""Each model family that the docs list: the embedded sampler against transformers, and against verl's engine."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
import torch
from peft import PeftModel

from tests.adapters import random_adapter
from tests.e2e.runs import ROOT, write_problems
from tests.families import FAMILIES, FROZEN_ONLY, other_tokenizer, save_family
from tests.test_embedded_sampler import sample
from verl_arena import ArenaError, Turn
from verl_arena.hydra_config.compose import compose
from verl_arena.models.families import load_model, load_shape
from verl_arena.models.lora import adapter_of
from verl_arena.models.settings import ModelSettings
from verl_arena.plugins.launch.attention import Kernels, choose_attention
from verl_arena.plugins.launch.keys.paths import MODEL
from verl_arena.plugins.launch.models import lora_options
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.policies.adapters import Adapter
from verl_arena.samplers.embedded import EmbeddedSampler
from verl_arena.text.chat import Chat
from verl_arena.types.sampling import Sampling

TEMPERATURE = 0.7
REQUESTS = [
    (policy, [first, *range(60, 60 + length)], Sampling(tokens, TEMPERATURE), seed)
    for seed, (policy, first, length, tokens) in enumerate(
        [("a", 7, 12, 9), ("a", 7, 12, 3), ("a", 8, 12, 12), ("a", 7, 1, 14), ("base", 7, 12, 5), ("a", 9, 20, 1)]
    )
]


def prepared(model, *overrides):
    """The config as the driver completes it."""
    problems = write_problems(model.parent / "problems.jsonl", 4)
    usual = ["+arena=base", "+arena.roles.solver.policy=a", "hardware=cpu", "arena.data.held_out=0"]
    usual += ["data.max_prompt_length=32", "data.max_response_length=16", "data.train_batch_size=2"]
    places = [f"{MODEL}.path={model}", f"data.train_files={problems}", f"trainer.default_local_dir={model.parent}/run"]
    config = compose([*usual, *places, f"{MODEL}.lora_rank=4", *overrides])
    prepare(config)
    return config


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Each family has sampled with an adapter, and verl's engine has passed over the answers, packed where it may."""
    home = tmp_path_factory.mktemp("families")
    for family in FAMILIES:
        model = ModelSettings(str(save_family(family, home / family / "model")))
        config = prepared(home / family / "model")
        shape = load_shape(model, family)
        adapter = Adapter(*adapter_of(shape, lora_options(config, 4), False)).fresh(0, init_std=0.02)
        sampler = EmbeddedSampler(model, max_rows=4, longest=48)
        sampler.load_adapter("a", adapter)
        turns = [
            Turn(
                "", "", policy, prompt_ids=prompt, ids=answer.ids, logprobs=answer.logprobs, mask=[1] * len(answer.ids)
            )
            for (policy, prompt, _, _), answer in zip(REQUESTS, sample(sampler, *REQUESTS), strict=True)
        ]
        given = [asyncio.run(sampler.logprobs(turn.policy, turn.prompt_ids, turn.ids)) for turn in turns]
        for turn, scored in zip(turns, given, strict=True):
            turn.notes["scored"] = scored
            turn.temperature, turn.reward = TEMPERATURE, 0.0
        own = [turn for turn in turns if turn.policy == "a"]
        torch.save({"config": config.actor_rollout_ref, "adapter": adapter, "turns": own}, home / family / "case.pt")
    command = [ROOT / "scripts/local-only", sys.executable, "-m", "tests.family_trainer", home]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return home


def read(folder):
    case, result = (torch.load(folder / f"{name}.pt", weights_only=False) for name in ("case", "result"))
    assert "error" not in result, result["error"]
    return case, result


@torch.no_grad()
def logprobs(model, prompt, ids, temperature=TEMPERATURE):
    logits = model(input_ids=torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1).gather(-1, torch.tensor(ids)[:, None])[:, 0]


def plain(folder):
    return load_model(ModelSettings(str(folder)), attn_implementation="eager")


@pytest.mark.parametrize("family", FAMILIES)
def test_sampler_trainer_and_peft_agree_with_an_adapter_that_is_not_zero(home, family):
    case, result = read(home / family)
    case["adapter"].save(home / family / "adapter")
    base = plain(home / family / "model")
    without = [logprobs(base, turn.prompt_ids, turn.ids) for turn in case["turns"]]
    model = PeftModel.from_pretrained(base, home / family / "adapter")
    for turn, trainers in zip(case["turns"], result["logprobs"], strict=True):
        sampled = torch.tensor(turn.logprobs)
        assert (trainers - sampled).abs().max() < 1e-3
        assert (logprobs(model, turn.prompt_ids, turn.ids) - sampled).abs().max() < 1e-3
        assert turn.notes["scored"] == pytest.approx(logprobs(model, turn.prompt_ids, turn.ids, 1).tolist(), abs=1e-3)
    assert (torch.cat(without) - torch.cat(result["logprobs"])).abs().max() > 0.05


@pytest.mark.parametrize("family", FAMILIES)
def test_an_update_moves_the_adapter_and_peft_merges_it(home, family):
    case, result = read(home / family)
    assert result["trained"].distance(case["adapter"]) > 0
    result["trained"].save(home / family / "trained")
    model = PeftModel.from_pretrained(plain(home / family / "model"), home / family / "trained")
    turn = case["turns"][0]
    before = logprobs(model, turn.prompt_ids, turn.ids)
    assert (logprobs(model.merge_and_unload(), turn.prompt_ids, turn.ids) - before).abs().max() < 1e-3


@pytest.mark.parametrize("family", FROZEN_ONLY)
def test_a_family_that_verl_cannot_train_is_sampled_and_its_training_refused(family, tmp_path):
    folder = save_family(family, tmp_path / "model")
    requests = [("base", *rest) for _, *rest in REQUESTS]
    answers, model = sample(EmbeddedSampler(ModelSettings(str(folder))), *requests), plain(folder)
    for (_, prompt, _, _), answer in zip(requests, answers, strict=True):
        assert (logprobs(model, prompt, answer.ids) - torch.tensor(answer.logprobs)).abs().max() < 1e-3
    with pytest.raises(ArenaError, match=f"verl cannot train a {family}"):
        prepared(folder)


def test_the_docs_list_these_families():
    table = (ROOT / "docs/supported-models.md").read_text()
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("| ")]
    assert sorted(re.findall(r"`(\w+)`", "".join(rows[1:]))) == sorted(FAMILIES + FROZEN_ONLY)


def test_with_longrope_a_short_prompt_beside_a_long_one_gets_the_text_that_it_gets_alone(home):
    sampler = EmbeddedSampler(ModelSettings(str(home / "phi3/model")))
    short, long = ("base", list(range(20)), Sampling(8, 1.0), 0), ("base", list(range(90)), Sampling(8, 1.0), 1)
    model = plain(home / "phi3/model")
    for (_, prompt, _, _), answer in zip((short, long), sample(sampler, short, long), strict=True):
        assert (logprobs(model, prompt, answer.ids, 1.0) - torch.tensor(answer.logprobs)).abs().max() < 1e-3


def test_the_general_path_keeps_to_its_memory(home):
    model = ModelSettings(str(home / "qwen3_5_text/model"))
    roomy = EmbeddedSampler(model, dtype="float32")
    tight = EmbeddedSampler(model, memory=roomy.model.get_memory_footprint() + 60_000)
    rows = []
    tight.model.register_forward_hook(lambda _, inputs, output: rows.append(len(output.logits)))
    requests = [("base", [5 + n] * 10, Sampling(10), n) for n in range(12)]
    assert [answer.ids for answer in sample(tight, *requests)] == [answer.ids for answer in sample(roomy, *requests)]
    assert 1 < max(rows) < 6


@pytest.mark.parametrize(
    ("family", "override", "message"),
    [
        ("phi3", "data.max_response_length=33", "must stay within 64 .* LongRoPE"),
        ("qwen3_moe", f"{MODEL}.target_modules=[q_proj,gate_proj,up_proj]", "reaches the experts"),
        ("mistral", f"{MODEL}.target_modules=[lm_head]", "reaches the output layer"),
        ("qwen3", f"{MODEL}.target_modules=[embed_tokens]", "Only plain LoRA on linear layers"),
    ],
)
def test_what_cannot_work_is_refused_before_ray(home, family, override, message):
    with pytest.raises(ArenaError, match=message):
        prepared(home / family / "model", override)


def test_a_model_without_attention_is_refused_before_ray(tmp_path):
    from transformers import MambaConfig

    MambaConfig().save_pretrained(tmp_path / "model")
    other_tokenizer().save_pretrained(tmp_path / "model")
    with pytest.raises(ArenaError, match="mamba, which has no attention layers"):
        prepared(tmp_path / "model")


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_text", "granitemoehybrid"])
def test_a_recurrent_model_is_not_packed_on_flash_attention_either(home, family):
    shape = load_shape(ModelSettings(str(home / family / "model")), family)
    assert not choose_attention(None, True, shape, Kernels(None, True)).packed


def test_a_starting_adapter_of_another_rank_or_with_alphas_by_layer_is_refused_before_ray(home, tmp_path):
    model = home / "qwen3/model"
    random_adapter(model, 0).save(tmp_path)
    fitting = [f"+arena.policies.a.adapter={tmp_path}", f"{MODEL}.lora_alpha=12", f"{MODEL}.lora_rank=8"]
    prepared(model, *fitting, "+arena.policies.a.lora_rank=4")
    with pytest.raises(ArenaError, match=r"rank 4 .* does not fit .*\(rank 8"):
        prepared(model, *fitting)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"alpha_pattern": {"q_proj": 64}}))
    with pytest.raises(ArenaError, match="alpha_pattern"):
        prepared(model, *fitting[:2])


@pytest.mark.parametrize("refuses", [True, False])
def test_system_text_joins_the_first_user_message_where_a_template_refuses_or_drops_it(refuses):
    tokenizer = other_tokenizer()
    if not refuses:
        tokenizer.chat_template = tokenizer.chat_template.replace(
            "{{ raise_exception('No system role') }}", "{% continue %}"
        )
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    assert tokenizer.decode(Chat(tokenizer).encode(messages)) == "<s>user: Be brief.\n\nWhy?</s><s>assistant: "
