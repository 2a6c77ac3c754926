import numpy as np
import pytest

from mixcore.data.holdout import hold_out
from mixcore.data.store import membership


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole_and_every_class_keeps_a_sample(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 200)
    keys = rng.integers(0, rng.integers(1, 100), count).astype(np.uint64)
    sets = [np.flatnonzero(rng.random(6) < 0.2).tolist() for _ in range(count)]
    table, fraction = membership(sets, 6), rng.uniform(0.01, 0.99)
    held = hold_out(keys, table, fraction)
    assert not set(keys[held]) & set(keys[~held])
    np.testing.assert_array_equal(table[~held].sum(0) > 0, table.sum(0) > 0)
    order = rng.permutation(count)
    np.testing.assert_array_equal(hold_out(keys[order], table[order], fraction), held[order])


@pytest.mark.parametrize("group_size", [1, 4])
def test_each_of_several_labels_gets_its_share(group_size):
    rng = np.random.default_rng(0)
    marks = rng.random((2000, 5)) < [0.7, 0.3, 0.1, 0.02, 0.01]
    table = membership([np.flatnonzero(row).tolist() for row in marks], 5)
    held = hold_out(np.arange(2000, dtype=np.uint64) // group_size, table, 0.2)
    np.testing.assert_allclose(marks[held].sum(0) / marks.sum(0), 0.2, atol=0.04)


def test_groups_larger_than_the_share_still_give_validation_data():
    keys = np.repeat(np.uint64([1, 2, 3]), [40, 20, 40])
    held = hold_out(keys, membership([[0], [1]] * 50, 2), 0.05)
    assert set(keys[held]) == {2}
