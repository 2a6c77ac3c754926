"""What is particular to FMix, ResizeMix, SaliencyMix and RICAP."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from mixcore import Mixer
from mixcore.mixing.methods.fmix import FMix
from mixcore.mixing.methods.saliencymix import SaliencyMix, peaks
from mixcore.mixing.pairs import Pairs
from mixcore.mixing.targets import mix_targets


def drawn(method, shape, **options):
    return Mixer(method, 2, prob=1, mode="sample", seed=0, **options).draw(shape).steps[0].mix


@pytest.mark.parametrize(("size", "error"), [((8, 32), 0.51 / 256), ((224, 224), 0.02)], ids=str)
def test_fmix_shows_lam_of_the_sample(size, error):
    mix = drawn("fmix", (64, *size))
    assert np.abs(1 - mix.shares() - mix.lam).max() <= error


@pytest.mark.parametrize("size", [(32, 32), (12, 48)], ids=str)
def test_fmix_masks_have_the_outlines_of_the_whole_fourier_spectrum(size):
    def outlines(masks):
        return sum(np.diff(masks, axis=axis).sum((1, 2)) for axis in (1, 2))

    rng = np.random.default_rng(0)
    f = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.fftfreq(size[1]))
    noise = rng.normal(size=(250, *size, 2)) @ (1, 1j) / np.maximum(f, 1 / max(size)) ** 3
    images = np.fft.ifft2(noise).real
    expected = images < np.median(images, (1, 2), keepdims=True)
    masks = drawn("fmix", (250, *size), alpha=1e6).masks
    assert stats.ks_2samp(outlines(masks), outlines(expected)).pvalue > 0.01


def test_resizemix_shrinks_by_a_uniform_factor_and_stays_inside():
    edges = drawn("resizemix", (2000, 1000, 3000)).boxes.edges
    scales = (edges[:, 2:] - edges[:, :2]) / (1000, 3000)
    assert (edges >= 0).all() and (edges[:, 2:] <= (1000, 3000)).all()
    np.testing.assert_allclose(scales[:, 0], scales[:, 1], atol=1e-3)
    assert stats.kstest(scales[:, 1], stats.uniform(0.1, 0.7).cdf).pvalue > 0.01


@pytest.mark.parametrize("size", [(32, 32), (100, 224)], ids=str)
@pytest.mark.parametrize("brightness", [-2, 2])
def test_the_peak_of_saliency_is_a_spot_that_stands_out(size, brightness):
    x = 0.1 * torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0)) + 1
    (top, bottom), (left, right) = ((side // 4, side // 4 + side // 8) for side in size)
    x[..., top:bottom, left:right] += brightness
    [[row, column]] = peaks(x).tolist()
    assert top <= row < bottom and left <= column < right


def test_ricap_has_four_labels_and_splits_at_beta_draws():
    mixer = Mixer("ricap", 6, alpha=50, seed=0)
    assert (mixer(torch.rand(6, 9, 9), torch.arange(6))[1] > 0).sum(1).tolist() == [4] * 6
    point = drawn("ricap", (2000, 10**7, 10**7)).corners[:, 3] / 1e7
    assert all(stats.kstest(axis, stats.beta(0.3, 0.3).cdf).pvalue > 0.01 for axis in point.T)


@pytest.mark.parametrize("mode", ["batch", "sample"])
@pytest.mark.parametrize("methods", [["saliencymix"], ["saliencymix", "ricap", "fmix"]], ids=str)
def test_a_mask_made_on_a_device_gives_what_the_cpu_gives(methods, mode):
    mixer = Mixer(methods, 24, prob=1, mode=mode, label_smoothing=0.1, seed=0)
    x, y = torch.rand(24, 2, 180, 250, generator=torch.Generator().manual_seed(0)), torch.eye(24)
    for _ in range(3):
        plan = mixer.draw(x.shape)
        mixed, target = mixer.apply(x, y, plan)
        work = []
        for step in plan.steps:
            mix, pairs = step.mix, Pairs(step.rows, plan.partners, x.device)
            fitted = mix.stencil(x, pairs) if isinstance(mix, SaliencyMix | FMix) else mix
            assert (fitted.blend(x, pairs) != mixed[step.rows]).float().mean() < 1e-4
            work.append((fitted, pairs))
        found = mix_targets(mixer.targets(y), y, 0.1, plan.partners, work)
        assert_close(found, target, atol=1e-3, rtol=0)
