"""Any batch, by either path, gives what the definitions say."""

from dataclasses import astuple

import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.testing import assert_close

from mixcore import Mixer
from mixcore.mixing.methods.cutout import Cutout
from mixcore.mixing.methods.fmix import FMix
from mixcore.mixing.methods.mixup import Mixup
from mixcore.mixing.methods.resizemix import ResizeMix
from mixcore.mixing.methods.ricap import Ricap
from mixcore.mixing.methods.saliencymix import SaliencyMix, peaks
from mixcore.mixing.tensors import FLOATS, HUGE_PAGE_BYTES, has_large_samples
from mixcore.schemas.methods import METHODS

ALL = [name for name in METHODS if name != "none"]
PAIRED = [name for name in ALL if name != "cutout"]
LARGE = (2, 128, 130)

methods = pytest.mark.parametrize("method", [*ALL, ALL], ids=str)
modes = pytest.mark.parametrize("mode", ["batch", "sample"])


def batch(*shape, dtype=torch.float32):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 1
    return x.to(dtype), torch.arange(shape[0]) % 5


def by_definition(x, y, plan):
    """One sample at a time, in double precision."""
    given, x, labels = x, x.double(), torch.eye(5)[y]
    mixed, targets = x.clone(), labels.clone()
    for step in plan.steps:
        for position, row in enumerate(step.rows):
            mix, partner = step.mix, plan.partners[row]
            if isinstance(mix, Mixup):
                lam = mix.lam[position % len(mix.lam)]
                mixed[row] = lam * x[row] + (1 - lam) * x[partner]
                targets[row] = lam * labels[row] + (1 - lam) * labels[partner]
                continue
            shown = torch.full(x.shape[-2:], row)
            for source, where, values in patches(mix, position, row, plan.partners, given):
                mixed[row][..., *where], shown[where] = values.double(), source
            targets[row] = labels[shown.flatten()].double().mean(0)
    return mixed, targets


def patches(mix, position, row, partners, x):
    """(whose label, where, what is shown there) for one row."""

    def mine(values):
        return values[position % len(values)]

    def box(corner, sides):
        return tuple(slice(max(a, 0), a + b) for a, b in zip(corner, sides, strict=True))

    partner = partners[row]
    if isinstance(mix, Ricap):
        for corner, sides, origin in zip(*map(mine, astuple(mix)), strict=True):
            yield row, box(corner, sides), x[row][..., *box(origin, sides)]
            row = partners[row]
        return
    if isinstance(mix, FMix):
        where = torch.from_numpy(mine(mix.masks)).nonzero(as_tuple=True)
    elif isinstance(mix, SaliencyMix):
        where = box(peaks(x)[partner].numpy() - mine(mix.sides) // 2, mine(mix.sides))
    else:
        corner, end = mine(mix.boxes.edges).reshape(2, 2)
        where = box(corner, end - corner)
    if isinstance(mix, Cutout):
        yield row, where, torch.zeros(())
    elif isinstance(mix, ResizeMix):
        down, across = (
            ((torch.arange(side).double() + 0.5) * length / side).long()
            for side, length in zip(end - corner, x.shape[-2:], strict=True)
        )
        yield partner, where, x[partner][..., down[:, None], across]
    else:
        yield partner, where, x[partner][..., *where]


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    method=st.lists(st.sampled_from(list(METHODS)), min_size=1, max_size=3),
    mode=st.sampled_from(["batch", "sample"]),
    prob=st.sampled_from([1.0, 0.6]),
    size=st.integers(0, 9),
    sample=st.just(LARGE) | st.lists(st.integers(1, 7), min_size=2, max_size=4),
    dtype=st.sampled_from(FLOATS),
    layout=st.sampled_from(["contiguous", "channels_last", "transposed", "sliced"]),
    inplace=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_the_cpu_path_and_the_whole_batch_path_follow_the_definitions(
    method, mode, prob, size, sample, dtype, layout, inplace, seed
):
    mixer = Mixer(method, 5, alpha=1, prob=prob, mode=mode, seed=seed, inplace=inplace)
    original, y = batch(size, *sample, dtype=dtype)
    x = {
        "contiguous": lambda x: x,
        "channels_last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
        "transposed": lambda x: x.mT.contiguous().mT,
        "sliced": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    }[layout](original.clone())
    plan = mixer.draw(x.shape)
    expected, targets = by_definition(x, y, plan)
    labels = torch.eye(5)[y] if seed % 2 else y
    # A batch that requires grad takes the path of the other devices.
    for source in (x.detach().requires_grad_(), x):
        mixed, target = mixer.apply(source, labels, plan)
        assert_close(mixed, expected.to(dtype))
        assert_close(target, targets)
        assert torch.equal(x, mixed if inplace and source is x else original)
    assert torch.equal(y, torch.arange(size) % 5)


@modes
@methods
@pytest.mark.parametrize("sample", [(3, 8, 8), LARGE], ids=["small", "large"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_memory_format_is_kept(method, mode, sample, layout):
    x, y = batch(6, *sample)
    assert has_large_samples(x) == (sample == LARGE)
    x = x.contiguous(memory_format=layout)
    mixer = Mixer(method, 5, prob=1, mode=mode, seed=0)
    for source in (x, x.clone().requires_grad_()):
        assert mixer(source, y)[0].stride() == x.stride()


@pytest.mark.parametrize("inplace", [False, True])
def test_a_batch_of_several_megabytes_is_mixed_like_any_other(inplace):
    x, y = batch(8, 3, 224, 224)
    x = x.contiguous(memory_format=torch.channels_last)
    assert x.nbytes > HUGE_PAGE_BYTES
    mixer = Mixer(ALL, 5, prob=1, mode="sample", seed=0, inplace=inplace)
    plan = mixer.draw(x.shape)
    expected = by_definition(x, y, plan)[0].float()
    mixed, _ = mixer.apply(x, y, plan)
    assert_close(mixed, expected, check_stride=True)
    assert (mixed is x) == inplace


@modes
@pytest.mark.parametrize("method", ["mixup", "cutmix"])
def test_every_row_of_an_odd_batch_mixes(method, mode):
    x, _ = batch(7, 3, 8, 8)
    mixed, target = Mixer(method, 7, alpha=8, prob=1, mode=mode, seed=0)(x, torch.arange(7))
    assert (mixed != x).flatten(1).any(1).all()
    assert (target > 0).sum(1).tolist() == [2] * 7


@modes
@pytest.mark.parametrize("method", PAIRED)
def test_a_lone_sample_passes_through(method, mode):
    x, y = batch(1, 3, 8, 8)
    mixed, target = Mixer(method, 5, alpha=8, prob=1, mode=mode, seed=0)(x, y)
    assert torch.equal(mixed, x)
    assert target.tolist() == [[1, 0, 0, 0, 0]]


@modes
@pytest.mark.parametrize("shape", [(6,), (6, 4), (6, 20000)], ids=str)
def test_mixup_takes_samples_that_are_not_images(shape, mode):
    x, y = batch(*shape)
    mixer = Mixer("mixup", 5, alpha=1, mode=mode, seed=0)
    plan = mixer.draw(shape)
    assert_close(mixer.apply(x, y, plan)[0], by_definition(x, y, plan)[0].float())


@modes
@pytest.mark.parametrize(
    ("method", "options"), [("none", {"prob": 1}), ("mixup", {"alpha": 0}), (ALL, {"prob": 0})]
)
def test_with_mixing_off_the_batch_itself_comes_back(method, options, mode):
    x, y = batch(6, 3, 8, 8)
    mixer = Mixer(method, 5, mode=mode, label_smoothing=0.1, **options)
    mixed, target = mixer(x, y)
    assert mixed is x
    assert torch.equal(target, mixer.targets(y))


def test_a_plan_fits_a_batch_with_other_channels():
    x, y = batch(6, 3, 8, 8)
    mixer = Mixer([name for name in ALL if name != "saliencymix"], 5, prob=1, mode="sample", seed=0)
    plan = mixer.draw(x.shape)
    assert_close(mixer.apply(x[:, 0], y, plan)[0], mixer.apply(x, y, plan)[0][:, 0])


@modes
@methods
def test_gradients_reach_both_samples(method, mode):
    x, y = batch(4, 3, 3, dtype=torch.float64)
    mixer = Mixer(method, 5, alpha=4, prob=1, mode=mode, seed=0, inplace=True)
    plan = mixer.draw(x.shape)
    assert torch.autograd.gradcheck(lambda x: mixer.apply(x, y, plan)[0], x.requires_grad_())


def test_autograd_notices_a_saved_batch_being_overwritten():
    x, y = batch(6, 3, 8, 8)
    loss = (x * torch.ones(1, requires_grad=True)).sum()
    Mixer("cutout", 5, inplace=True)(x, y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@modes
@methods
def test_an_expanded_batch_is_copied_even_in_place(method, mode):
    image, _ = batch(1, 3, 8, 8)
    x, y = image.clone().expand(6, 3, 8, 8), torch.arange(6) % 5
    mixer = Mixer(method, 5, prob=1, mode=mode, seed=0, inplace=True)
    plan = mixer.draw(x.shape)
    expected = by_definition(x, y, plan)[0].float()
    assert_close(mixer.apply(x, y, plan)[0], expected)
    assert torch.equal(x[:1], image)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    "context", [torch.inference_mode, lambda: torch.autocast("cpu")], ids=["inference", "autocast"]
)
def test_inference_mode_and_autocast_change_nothing(context, inplace):
    def mix():
        mixer = Mixer(ALL, 5, prob=1, mode="sample", seed=0, inplace=inplace)
        return mixer(*batch(9, 3, 8, 8, dtype=torch.float16))

    with context():
        result = mix()
    assert_close(result, mix(), rtol=0, atol=0)
