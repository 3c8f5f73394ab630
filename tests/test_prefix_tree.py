"""One pass over a tree gives what a pass over each sequence gives."""

import torch
from transformers import AutoModelForCausalLM

from verl_arena.plugins.cpu.prefix_tree import PrefixTree, passes

SEQUENCES = [[1, 2, 3, 4], [9, 8], [1, 2, 5], [1, 2, 3, 4], [1, 2, 3, 4, 6], [1, 7, 3]]


def test_logits_on_the_tree_equal_each_sequences_own(tiny):
    model, ordered = AutoModelForCausalLM.from_pretrained(tiny), sorted(SEQUENCES)
    tree = PrefixTree.of(ordered)
    assert len(tree.ids) == 10
    ids, positions = torch.tensor([tree.ids]), torch.tensor([tree.positions])
    logits = model(ids, position_ids=positions, attention_mask=tree.attention_mask()[None, None]).logits[0]
    for sequence, path in zip(ordered, tree.paths, strict=True):
        assert torch.allclose(logits[path], model(torch.tensor([sequence])).logits[0], atol=1e-4)


def test_passes_keep_sharers_together_within_the_size():
    assert passes(SEQUENCES, 6) == [[0, 3, 4, 2], [5, 1]]
    assert passes(SEQUENCES, 1) == [[0], [3], [4], [2], [5], [1]]


def test_a_large_tree_ends_where_little_is_shared():
    def groups(prompt_length):
        prompts = ([0] * 20 + [problem] * prompt_length for problem in (1, 2))
        return [prompt + [answer] * 48 for prompt in prompts for answer in range(3, 11)]

    for prompt_length in (50, 1000):
        assert passes(groups(prompt_length), 10_000) == [list(range(8)), list(range(8, 16))]
