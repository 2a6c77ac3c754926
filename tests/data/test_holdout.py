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


def long_tail(seed, count, classes):
    rng, odds = np.random.default_rng(seed), 1 / np.arange(1, classes + 1)
    sets = [set(rng.choice(classes, rng.integers(1, 8), p=odds / odds.sum())) for _ in range(count)]
    return rng.permutation(count).astype(np.uint64), membership([*map(sorted, sets)], classes)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("count", "classes"), [(150, 90), (1500, 700)])
def test_many_rare_labels_do_not_swell_the_share(seed, count, classes):
    keys, table = long_tail(seed, count, classes)
    held = hold_out(keys, table, 0.1)
    assert held.mean() == pytest.approx(0.1, abs=0.015)
    wanted = 0.1 * table.sum(0)
    assert (np.abs(table[held].sum(0) - wanted) <= 3 + 0.1 * wanted).all()


@pytest.mark.parametrize("each", [3, 14])
def test_small_classes_are_rounded_up_and_down_to_make_the_share(each):
    labels = np.arange(200 * each) % 200
    held = hold_out(
        np.arange(len(labels), dtype=np.uint64), membership(labels[:, None].tolist(), 200), 0.1
    )
    assert held.mean() == pytest.approx(0.1, abs=0.006)
    assert set(np.bincount(labels[held], minlength=200)) == {each // 10, each // 10 + 1}


def test_a_group_that_fits_the_share_replaces_one_that_comes_first():
    keys = np.repeat(np.uint64([1, 2, 3, 4]), [70, 170, 40, 120])
    assert set(keys[hold_out(keys, membership([[0], [1]] * 200, 2), 0.1)]) == {3}


def test_a_main_class_is_validated_even_if_its_groups_are_too_large():
    keys = np.arange(200, dtype=np.uint64) // 20
    held = hold_out(keys, membership([[0]] * 100 + [[1]] * 100, 2), 0.1)
    assert (held[:100].sum(), held[100:].sum()) == (20, 20)


def test_most_of_the_choice_lasts_when_samples_are_added():
    keys, table = long_tail(0, 2000, 700)
    before, after = hold_out(keys[:1960], table[:1960], 0.1), hold_out(keys, table, 0.1)
    assert after[:1960][before].mean() > 0.75
