"""The Mixer works on the batch's device, and never waits for it."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from mixcore import Mixer
from mixcore.schemas.methods import METHODS

ALL = [name for name in METHODS if name != "none"]

pytestmark = [
    pytest.mark.parametrize("method", [*ALL, ALL], ids=str),
    pytest.mark.parametrize("mode", ["batch", "sample"]),
    pytest.mark.parametrize("inplace", [False, True]),
]
LARGE = 160, 192
sizes = pytest.mark.parametrize("size", [(8, 12), LARGE], ids=["small", "large"])


class OneDevice(TorchFunctionMode):
    """Refuses operands on two devices, which many `meta` kernels let through."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {arg.device for arg in (*args, *kwargs.values()) if torch.is_tensor(arg)}
        assert len(devices) <= 1, f"{func} got tensors on {devices}"
        return func(*args, **kwargs)


@pytest.fixture
def mixer(method, mode, inplace):
    prob = 1 if mode == "batch" else 0.8
    return Mixer(method, 5, prob=prob, mode=mode, label_smoothing=0.1, seed=0, inplace=inplace)


def batch(device, dtype=torch.float32, size=(8, 12)):
    x = torch.rand(16, 3, *size, generator=torch.Generator().manual_seed(0)) + 1
    return x.to(device, dtype, memory_format=torch.channels_last), torch.arange(16) % 5


def label_forms(y, device):
    return [labels.to(place) for labels in (y, torch.eye(5)[y]) for place in ("cpu", device)]


@sizes
def test_nothing_is_left_on_the_host_or_read_from_the_meta_device(mixer, inplace, size):
    x, y = batch("meta", torch.bfloat16, size)
    for labels in label_forms(y, "meta"):
        with OneDevice():
            mixed, target = mixer(x, labels)
        assert (mixed.device, mixed.shape, mixed.dtype) == (x.device, x.shape, x.dtype)
        assert (target.device, target.shape, target.dtype) == (x.device, (16, 5), torch.float32)
        assert (mixed is x) == inplace


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_gpu_gives_what_the_cpu_gives(mixer, dtype):
    x, y = batch("cuda", dtype)
    plan = mixer.draw(x.shape)
    expected = mixer.apply(x.cpu(), y, plan)
    mixed, target = mixer.apply(x, y.cuda(), plan)
    assert mixed.is_contiguous(memory_format=torch.channels_last)
    assert_close((mixed, target), tuple(part.cuda() for part in expected))


@pytest.mark.gpu
def test_a_gpu_weighs_the_labels_by_what_large_images_show(mixer, method):
    y = torch.arange(16, device="cuda") % 2
    mixed, target = mixer(y.float().view(16, 1, 1, 1).repeat(1, 3, *LARGE), y)
    if "cutout" not in method:
        assert_close(mixed.mean((1, 2, 3)) * 0.9 + 0.02, target[:, 1], atol=1e-4, rtol=0)


@pytest.mark.gpu
@sizes
def test_the_host_never_waits_for_the_gpu(mixer, size):
    x, y = batch("cuda", size=size)
    forms = label_forms(y, "cuda")
    previous = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        targets = [mixer(x, labels)[1] for labels in forms]
    finally:
        torch.cuda.set_sync_debug_mode(previous)
    assert_close(torch.cat(targets).sum(1), torch.ones(64, device="cuda"))
