"""Command lines of the kind that people bring from verl, at the size of a tiny model, with data in verl's layout."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.tiny_model import tiny_model
from tests.e2e.teaching import taught
from verl_arena import Turn
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.text.chat import Chat
from verl_arena.tools.byte_tokens import byte_tokenizer

REF = "actor_rollout_ref.ref"
BUFFER = "+reward_model.reward_kwargs.overlong_buffer_cfg"

_COMMON = f"""
    data.train_batch_size=4 data.max_prompt_length=64 data.max_response_length=24
    {ACTOR}.ppo_mini_batch_size=2 {ROLLOUT}.n=5 {ROLLOUT}.tensor_model_parallel_size=1
    {MODEL}.use_remove_padding=True {MODEL}.enable_gradient_checkpointing=True
    {ROLLOUT}.gpu_memory_utilization=0.6 {REF}.fsdp_config.param_offload=True
    algorithm.adv_estimator=grpo algorithm.use_kl_in_reward=False {ACTOR}.entropy_coeff=0
    trainer.critic_warmup=0 trainer.logger=[console] trainer.project_name=mine trainer.n_gpus_per_node=1
    trainer.nnodes=1 trainer.save_freq=20 trainer.test_freq=5 trainer.total_training_steps=2
"""
_GRPO = f"""{_COMMON}
    data.filter_overlong_prompts=True data.truncation=error
    {ACTOR}.ppo_micro_batch_size_per_gpu=5 {ROLLOUT}.log_prob_micro_batch_size_per_gpu=5
    {REF}.log_prob_micro_batch_size_per_gpu=5
    {ACTOR}.use_kl_loss=True {ACTOR}.kl_loss_coef=0.001 {ACTOR}.kl_loss_type=low_var_kl
    {ACTOR}.fsdp_config.param_offload=False {ACTOR}.fsdp_config.optimizer_offload=False
"""
JOBS = {
    "grpo": f"{_GRPO} {ACTOR}.optim.lr=1e-6 {ACTOR}.strategy=fsdp",
    "lora": f"""{_GRPO} {ACTOR}.optim.lr=3e-6 {MODEL}.lora_rank=8 {MODEL}.lora_alpha=4 data.shuffle=False
        {ROLLOUT}.load_format=safetensors {ROLLOUT}.layered_summon=True trainer.val_before_train=False
    """,
    "dapo": f"""{_COMMON}
        data.prompt_key=chat data.truncation=left +data.gen_batch_size=3
        algorithm.kl_ctrl.kl_coef=0.0 {ACTOR}.use_kl_loss=False {ACTOR}.kl_loss_coef=0.0
        {ACTOR}.clip_ratio_low=0.2 {ACTOR}.clip_ratio_high=0.28 {ACTOR}.clip_ratio_c=10.0
        algorithm.filter_groups.enable=True algorithm.filter_groups.metric=acc
        algorithm.filter_groups.max_num_gen_batches=10
        {ACTOR}.use_dynamic_bsz=True {REF}.log_prob_use_dynamic_bsz=True {ROLLOUT}.log_prob_use_dynamic_bsz=True
        {ACTOR}.ppo_max_token_len_per_gpu=176 {ROLLOUT}.log_prob_max_token_len_per_gpu=264
        {ACTOR}.optim.lr=1e-6 {ACTOR}.optim.lr_warmup_steps=10 {ACTOR}.optim.weight_decay=0.1 {ACTOR}.grad_clip=1.0
        {ACTOR}.loss_agg_mode=token-mean {ROLLOUT}.enable_chunked_prefill=True {ROLLOUT}.top_k=-1
        {ROLLOUT}.val_kwargs.do_sample=True {ROLLOUT}.val_kwargs.temperature=1.0 {ROLLOUT}.val_kwargs.top_p=0.7
        reward_model.reward_manager=dapo {BUFFER}.enable=True {BUFFER}.len=10 {BUFFER}.penalty_factor=1.0
        {BUFFER}.log=False +reward_model.reward_kwargs.max_resp_len=24 trainer.resume_mode=auto
    """,
    "reward model": f"""{_GRPO} {ACTOR}.optim.lr=1e-6 data.return_raw_chat=True reward.num_workers=8
        reward.reward_model.enable=True reward.reward_model.rollout.name=vllm
        reward.reward_model.rollout.gpu_memory_utilization=0.8 reward.reward_model.rollout.tensor_model_parallel_size=1
        reward.reward_model.rollout.prompt_length=128 reward.reward_model.rollout.response_length=64
    """,
}


def overrides(job, model, folder):
    """Write the job's files, and return its whole command line."""
    source, column = ("math_dapo", "chat") if job == "dapo" else ("openai/gsm8k", "prompt")
    files = [write_rows(folder / f"{split}.parquet", count, source, column) for split, count in (("a", 24), ("b", 4))]
    own = [f"data.train_files={files[0]}", f"data.val_files={files[1]}", f"{MODEL}.path={model}"]
    if job == "reward model":
        own.append(f"reward.reward_model.model_path={save_reward_model(folder / 'scorer')}")
    return ["+recipe=verl", *JOBS[job].split(), *own]


def write_rows(path, count, source, column="prompt"):
    """The guesser says 7 or 8, so every other problem of DAPO's is beyond it."""
    rows = [
        {
            "data_source": source,
            column: [{"role": "user", "content": f"Problem {path.stem}{number:02d}?"}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": "3" if number % 2 and source == "math_dapo" else "7"},
            "extra_info": {"index": number},
        }
        for number in range(count)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def guesser(folder):
    """Teach a model to answer 7 or 8 at any length, in a form that verl's scorers for GSM8K or for DAPO's data read."""
    tokenizer, rng, turns = byte_tokenizer(), random.Random(0), []
    chat = Chat(tokenizer)
    for number in range(240):
        text = "." * rng.randrange(7) + "#### {0}\nAnswer: {0}".format(rng.choice("78"))
        prompt = chat.encode([{"role": "user", "content": f"Problem {rng.choice('ab')}{number % 24:02d}?"}])
        ids = [*chat.encode_text(text), chat.end_id]
        turns.append(Turn("", text, prompt_ids=prompt, ids=ids, mask=[1] * len(ids)))
    return taught(turns, tokenizer, folder, steps=150)


def save_reward_model(folder, tokenizer=None, **shape):
    """Its chats end in its pad token, as those of many models do."""
    tokenizer = tokenizer or byte_tokenizer()
    config = tiny_model(tokenizer, initializer_range=0.15, num_labels=2, **shape).config
    config.pad_token_id = Chat(tokenizer).encode_after(None, _CHAT, (), generation_prompt=False)[-1]
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


_CHAT = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}]


def plain_scores(folder, chats):
    """Apply the reward model's last row of weights to the last token's hidden state, with transformers alone."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSequenceClassification.from_pretrained(folder)
    texts = (tokenizer.apply_chat_template(chat, tokenize=False) for chat in chats)
    ids = (tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids for text in texts)
    with torch.no_grad():
        return [float(model.model(own).last_hidden_state[0, -1] @ model.score.weight[-1]) for own in ids]


def dapo_rewards(config, tokenizer, answers):
    """Return what verl's own manager pays for each (source, gold, ids)."""
    import asyncio

    import numpy as np
    from verl import DataProto
    from verl.experimental.reward_loop.reward_manager.dapo import DAPORewardManager

    async def rewards():
        manager, found = DAPORewardManager(config, tokenizer, None), []
        for source, gold, ids in answers:
            tensors = {"responses": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
            columns = {"data_source": [source], "reward_model": [{"ground_truth": gold}]}
            data = DataProto.from_dict(tensors, {name: np.array(own, dtype=object) for name, own in columns.items()})
            found.append(float((await manager.run_single(data))["reward_score"]))
        return found

    return asyncio.run(rewards())
