import os
from functools import partial

import numpy as np
import pytest
import torch

from mixcore.data import caches, loader
from mixcore.data.crops import draw_windows
from mixcore.data.gpu_photos import DeviceDecoder, ResidentPhotos, quickest_loader
from mixcore.data.importer import import_dataset
from mixcore.data.loader import FileLoader
from mixcore.data.photos import unpack
from support.images import photo, saved, write_files

COUNT = 12
ROWS = np.array([7, 2, 2, 11, 0, 5])
WINDOWS = draw_windows(np.random.default_rng(0).random((len(ROWS), 4)), (0.3, 1), 1.5)
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Of many shapes, and some of them lossless."""
    folder = tmp_path_factory.mktemp("photos")
    images = {
        f"{i % 2}/{i}": saved(photo(i, (150 + 9 * i, 260 - 11 * i)), "JPEG" if i % 5 else "PNG")
        for i in range(COUNT)
    }
    import_dataset("test", write_files(folder / "images", images), [folder], folder / "store")
    return caches.photos(512).files(folder / "store", COUNT)


def host(files, device="cpu"):
    return FileLoader(files, partial(unpack, needed=512), torch.device(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("way", ["host", "resident", "decoder"])
def test_every_way_to_the_device_gives_the_same_pictures(files, way, device):
    reference, source, everything = host(files), host(files, device), np.arange(COUNT)
    shapes = np.array([image.shape[:2] for image in reference.images(everything)])
    tried = {
        "host": lambda: source,
        "resident": lambda: ResidentPhotos(source, everything, shapes),
        "decoder": lambda: DeviceDecoder(source),
    }[way]()
    # nvJPEG interpolates colour in its own way.
    tolerance = 4 if way == "decoder" and device != "cpu" else 0.5
    expected = reference.crops(ROWS, WINDOWS, 64).float()
    for _ in range(3):
        tried.prefetch(ROWS[:4])
        assert (tried.crops(ROWS, WINDOWS, 64).cpu() - expected).abs().mean() < tolerance
    for found, image in zip(tried.images(ROWS), reference.images(ROWS), strict=True):
        assert (found.cpu().float() - image).abs().mean() < tolerance


@pytest.mark.gpu
@pytest.mark.parametrize("share", [0.2, 0])
def test_only_a_set_that_fits_stays_on_the_gpu(files, monkeypatch, share):
    monkeypatch.setattr(loader, "RESIDENT_SHARE", share)
    chosen = quickest_loader(host(files, "cuda:0"), np.arange(COUNT), 64)
    assert isinstance(chosen, ResidentPhotos) == bool(share)
    assert chosen.crops(ROWS, WINDOWS, 64).is_cuda


@pytest.mark.parametrize(("share", "decodings"), [(0.25, 5), (0, 10)])
def test_photos_are_decoded_once_if_there_is_room_for_them(files, monkeypatch, share, decodings):
    monkeypatch.setattr(loader, "HOST_SHARE", share)
    seen = []
    counting = FileLoader(files, lambda it: seen.append(1) or unpack(it, 512), torch.device("cpu"))
    first, second = (counting.crops(ROWS, WINDOWS, 32) for _ in range(2))
    assert len(seen) == decodings
    assert torch.equal(first, second)


def test_the_kernel_is_told_of_just_the_bytes_that_will_be_read(files, monkeypatch):
    advised = []
    monkeypatch.setattr(os, "posix_fadvise", lambda _, *advice: advised.append(advice))
    host(files).prefetch(np.array([3, 9]))
    whole = files.path.read_bytes()
    assert [whole[start : start + length] for start, length, _ in advised] == [files[3], files[9]]
    assert {advice for *_, advice in advised} == {os.POSIX_FADV_WILLNEED}
