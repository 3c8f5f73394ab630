"""A model that loads can be saved after the work, with the generation settings that it came with."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.e2e.runs import write_problems
from tests.families import save_family
from tests.support import add_checkpoint, open_config
from verl_arena.hydra_config.compose import compose
from verl_arena.models.families import load_model
from verl_arena.models.saving import save_model
from verl_arena.models.settings import ModelSettings
from verl_arena.plugins.workers.full_weights import FullWeights
from verl_arena.tools.main import main

GENERATION = {"temperature": 0.6, "top_p": 0.9, "length_penalty": 2.0, "pad_token_id": -1, "eos_token_id": [1, 2]}
"""transformers refuses to save each of the first four."""


@pytest.fixture
def base(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny, tmp_path / "base")
    (tmp_path / "base/generation_config.json").write_text(json.dumps(GENERATION))
    return tmp_path / "base"


def generation_of(folder):
    saved = AutoModelForCausalLM.from_pretrained(folder).generation_config
    assert not saved.do_sample
    return {key: getattr(saved, key) for key in GENERATION}


def test_sft_saves_all_weights(base, tmp_path):
    options = ["hardware=cpu", f"actor_rollout_ref.model.path={base}", "actor_rollout_ref.model.lora_rank=0"]
    examples = str(write_problems(tmp_path / "examples.jsonl", 1))
    main(["sft", "+recipe=grpo", *options, "--examples", examples, "--output", "warm", "--epochs", "1"])
    assert generation_of("warm/a") == GENERATION


def test_export_merges_without_the_variables_of_a_runs_reward(base, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "k3y-of-the-judge")
    options = ["hardware=cpu", f"actor_rollout_ref.model.path={base}", "trainer.default_local_dir=run"]
    plan = open_config(compose(["+recipe=grpo", *options, "+reward.sandbox_fusion.key=${oc.env:JUDGE_KEY}"]))
    add_checkpoint(plan, base, 1, policies="a")
    monkeypatch.delenv("JUDGE_KEY")
    main(["export", "run", "merged", "--merge"])
    assert generation_of("merged") == GENERATION


def test_the_trainer_saves_all_weights(base, tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        module = fully_shard(AutoModelForCausalLM.from_pretrained(base), mesh=init_device_mesh("cpu", (1,)))
        model_config = SimpleNamespace(get_processor=lambda: AutoTokenizer.from_pretrained(base))
        FullWeights(SimpleNamespace(module=module, model_config=model_config)).save_weights("saved")
    finally:
        torch.distributed.destroy_process_group()
    assert generation_of("saved") == GENERATION
    assert module.generation_config.temperature == 0.6


def test_a_multimodal_model_keeps_its_processors_settings(tmp_path):
    origin = ModelSettings(str(save_family("gemma3", tmp_path / "base")))
    (tmp_path / "base/preprocessor_config.json").write_text('{"size": 32}')
    save_model(load_model(origin), origin, tmp_path / "saved")
    assert (tmp_path / "saved/preprocessor_config.json").read_text() == '{"size": 32}'
