"""Weights that cross from one process to another in shared memory."""

import pickle
import subprocess
import sys

import pytest
import torch

from verl_arena.plugins.shared_weights import WeightBuffer

WEIGHTS = {"odd": torch.arange(3.0), "turned": torch.arange(6.0).view(2, 3).T / 7, "scalar": torch.tensor(2.0)}
READ = "import pickle, sys; print({k: v.tolist() for k, v in pickle.load(sys.stdin.buffer).read().items()})"


def test_another_process_reads_them_rounded_and_so_does_one_on_a_relaying_node():
    first, second = WeightBuffer(), WeightBuffer()
    shared = first.write(WEIGHTS, torch.bfloat16)
    relayed = second.relay(shared, shared.memory().numpy())
    first.close()
    printed = subprocess.check_output([sys.executable, "-c", READ], input=pickle.dumps(relayed))
    assert printed.decode().strip() == str({name: weight.bfloat16().tolist() for name, weight in WEIGHTS.items()})


def test_a_bucket_can_be_opened_while_the_next_is_written_and_once_read_outlasts_the_buffer():
    buffer = WeightBuffer()
    others = {name: -weight for name, weight in WEIGHTS.items()}
    first = buffer.write(WEIGHTS, torch.float32)
    buffer.write(others, torch.float32)
    earlier = first.read()
    last = buffer.write(others, torch.float32)
    buffer.close()
    torch.testing.assert_close(earlier, WEIGHTS, rtol=0, atol=0, check_stride=False)
    with pytest.raises(FileNotFoundError):
        last.read()
