"""What is drawn, how often, and from which generator."""

import json
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from timm.data.mixup import rand_bbox

from mixcore import Mixer
from mixcore.mixing.methods.cutmix import CutMix
from mixcore.mixing.methods.mixup import Mixup

MODES = ["batch", "sample"]


def lambdas(method, mode, count, **options):
    """Independent weights of a sample's own label, from images too large for rounding to show."""
    mixer = Mixer(method, 2, prob=1, mode=mode, seed=0, **options)
    if mode == "sample":
        return 1 - mixer.draw((count, 1000, 3000)).shares()
    return np.array([1 - mixer.draw((2, 1000, 3000)).shares()[0] for _ in range(count)])


def next_draws(mixer):
    plans = [mixer.draw((8, 3, 16, 16)) for _ in range(4)]
    return [(plan.partners.tolist(), plan.shares().tolist()) for plan in plans]


def make(seed):
    return Mixer(["mixup", "cutmix"], 3, mode="sample", seed=seed)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("alpha", [0.2, 1, 8])
def test_lambda_follows_the_beta_distribution(alpha, mode):
    drawn = lambdas("mixup", mode, 2000, alpha=alpha)
    assert stats.kstest(drawn, stats.beta(alpha, alpha).cdf).pvalue > 0.01
    assert stats.kstest(drawn, stats.beta(alpha * 2, alpha * 2).cdf).pvalue < 0.01


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("alpha", [0.5, 4])
def test_cutmix_areas_are_distributed_like_timms(alpha, mode):
    np.random.seed(0)
    boxes = [rand_bbox((1000, 3000), lam) for lam in np.random.beta(alpha, alpha, 2000)]
    expected = [1 - (bottom - top) * (right - left) / 3e6 for top, bottom, left, right in boxes]
    assert stats.ks_2samp(lambdas("cutmix", mode, 2000, alpha=alpha), expected).pvalue > 0.01


@pytest.mark.parametrize("mode", MODES)
def test_a_tiny_alpha_gives_lambdas_near_0_or_1(mode):
    drawn = lambdas("mixup", mode, 1000, alpha=0.001)
    assert np.mean(np.minimum(drawn, 1 - drawn) < 0.01) > 0.98
    assert drawn.mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("method", ["mixup", "cutmix", "cutout", ["mixup", "cutmix"]], ids=str)
def test_prob_one_half_mixes_half_the_rows(method, mode):
    mixer = Mixer(method, 4, alpha=8, prob=0.5, mode=mode, seed=0)
    x, y = torch.arange(1.0, 5).view(4, 1, 1).repeat(1, 8, 8), torch.arange(4)
    changed = torch.stack([(mixer(x, y)[0] != x).flatten(1).any(1) for _ in range(500)])
    assert changed.float().mean().item() == pytest.approx(0.5, abs=0.07)
    assert torch.equal(changed.any(1), changed.all(1)) == (mode == "batch")


@pytest.mark.parametrize("mode", MODES)
def test_each_entry_of_a_list_is_picked_equally_often(mode):
    mixer = Mixer(["mixup", "cutmix", "cutmix", "none"], 2, prob=0.8, mode=mode, seed=0)
    rows = {Mixup: 0, CutMix: 0}
    for _ in range(1500):
        for step in mixer.draw((4, 8, 8)).steps:
            rows[type(step.mix)] += len(step.rows) / 6000
    assert rows == pytest.approx({Mixup: 0.2, CutMix: 0.4}, abs=0.04)


def test_alpha_0_turns_off_only_its_own_method():
    mixer = Mixer(["mixup", "cutmix"], 2, alpha={"mixup": 0}, prob=1, mode="sample", seed=0)
    (step,) = mixer.draw((1000, 8, 8)).steps
    assert isinstance(step.mix, CutMix)
    assert 440 < len(step.rows) < 560


@pytest.mark.parametrize("method", ["mixup", "cutmix"])
def test_rows_share_a_draw_only_in_batch_mode(method):
    def distinct(mode):
        return len(set(Mixer(method, 2, prob=1, mode=mode, seed=0).draw((8, 99, 99)).shares()))

    assert (distinct("batch"), distinct("sample")) == (1, 8)


def test_a_partner_is_any_other_sample_with_equal_chance():
    mixer = Mixer("mixup", 2, seed=0)
    partners = np.array([mixer.draw((5,)).partners for _ in range(1000)])
    assert (np.sort(partners) == np.arange(5)).all()
    assert (partners != np.arange(5)).all()
    assert stats.chisquare(np.bincount(partners[:, 0])[1:]).pvalue > 0.01


def test_a_seed_fixes_the_draws():
    assert next_draws(make(1)) == next_draws(make(1)) != next_draws(make(2))


def test_unseeded_mixers_differ():
    assert next_draws(make(None)) != next_draws(make(None))


def test_draws_after_reseed_depend_on_the_key_alone():
    used, fresh = make(1), make(2)
    next_draws(used)
    used.reseed(7, 100, 0)
    fresh.reseed(7, 100, 0)
    assert next_draws(used) == next_draws(fresh)


def test_similar_keys_give_different_draws():
    mixer, seen = make(0), set()
    keys = [(1,), (-1,), (1, 0), (0, 1), (1, 0, 0), (10,), (2**70,)]
    for key in keys:
        mixer.reseed(*key)
        seen.add(repr(next_draws(mixer)))
    assert len(seen) == len(keys)


def test_the_state_survives_json_that_reads_numbers_as_doubles():
    mixer, resumed = make(1), make(2)
    next_draws(mixer)
    text = json.dumps(mixer.state_dict())
    resumed.load_state_dict(json.loads(text, parse_int=lambda digits: int(float(digits))))
    assert next_draws(resumed) == next_draws(mixer)


def test_a_pickled_mixer_carries_on_with_the_same_draws():
    mixer = make(1)
    next_draws(mixer)
    assert next_draws(pickle.loads(pickle.dumps(mixer))) == next_draws(mixer)


def test_the_global_generators_are_left_alone():
    torch_state, numpy_state = torch.get_rng_state(), pickle.dumps(np.random.get_state())
    make(0)(torch.ones(16, 8, 8), torch.zeros(16, dtype=torch.int64))
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert pickle.dumps(np.random.get_state()) == numpy_state
