"""Sequences as a tree: its nodes, its passes, and its shares for the ranks."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_arena.models.prefix_tree import KEYS_A_TOKEN, PrefixTree, passes, shares, sharing_order

SEQUENCES = st.lists(st.lists(st.sampled_from([0, 1, 256]), min_size=1, max_size=7).map(np.array), min_size=1)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def tree_of(sequences, indexes):
    return PrefixTree.of([sequences[index] for index in indexes])


def team(prompt, answers, first=0):
    return [np.array([first] * prompt + [10 + row] * length) for row, length in enumerate(answers)]


@seeded
@given(SEQUENCES)
def test_a_tree_spells_each_sequence_and_has_each_distinct_prefix_once(sequences):
    order = sharing_order(sequences)
    tree = tree_of(sequences, order)
    for index, path in zip(order, tree.paths, strict=True):
        assert tree.ids[path].tolist() == sequences[index].tolist()
        assert tree.positions[path].tolist() == list(range(len(path)))
    assert len(tree.ids) == len({tuple(ids[: end + 1]) for ids in sequences for end in range(len(ids))})


@seeded
@given(SEQUENCES, st.integers(1, 12))
def test_passes_hold_every_sequence_once_and_keep_to_their_limits(sequences, limit):
    runs = passes(sequences, limit)
    assert sorted(itertools.chain(*runs)) == list(range(len(sequences)))
    for run in (run for run in runs if len(run) > 1):
        inputs = tree_of(sequences, run).model_inputs("cpu")
        assert inputs["input_ids"].numel() <= limit
        assert sum(inputs["branches"].key_lengths) <= KEYS_A_TOKEN * limit


def test_many_short_branches_of_a_long_prefix_do_not_gather_keys_without_bound():
    assert [len(run) for run in passes(team(99, [1] * 20), 200)] == [8, 8, 4]


@seeded
@given(SEQUENCES, st.integers(1, 5))
def test_every_rank_gets_a_share_and_every_sequence_is_in_one(sequences, ranks):
    runs = shares(sequences, ranks)
    assert len(runs) == ranks
    assert sorted(itertools.chain(*runs)) == list(range(len(sequences)))


def test_groups_stay_on_one_rank_and_a_lone_group_is_halved():
    first, second = team(2000, [200] * 8), team(2000, [200] * 8, first=1)
    interleaved = list(itertools.chain(*zip(first, second, strict=True)))
    assert shares(interleaved, 2) == [list(range(0, 16, 2)), list(range(1, 16, 2))]
    assert [len(run) for run in shares(first, 2)] == [4, 4]
