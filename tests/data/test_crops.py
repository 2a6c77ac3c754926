import numpy as np
import pytest
import torch
from PIL import Image

from mixcore.data.crops import crop_all, crop_one, draw_windows, in_pixels

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize("seed", range(10))
def test_a_padded_batch_is_cropped_as_each_image_alone_would_be(seed, filter, device):
    rng = np.random.default_rng(seed)
    shapes, size = rng.integers(1, 130, (6, 2)), int(rng.integers(4, 70))
    # Noise shows any difference in antialiasing. It keeps clear of where a CPU clips overshoot.
    canvases = torch.from_numpy(rng.integers(40, 216, (6, *shapes.max(0), 3), dtype=np.uint8))
    boxes = in_pixels(draw_windows(rng.random((6, 4)), (0.1, 1), 2), shapes)
    crops = crop_all(canvases.to(device), boxes, size, filter).float().cpu()
    for canvas, box, together in zip(canvases, boxes.tolist(), crops, strict=True):
        assert (crop_one(canvas, box, size, filter) - together).abs().max() < 1.6


def test_a_photos_crop_has_the_filter_of_a_validation_image():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 120, 3), dtype=np.uint8)
    expected = Image.fromarray(pixels[5:85, 10:110]).resize((48, 48), Image.Resampling.BICUBIC)
    found = crop_one(torch.from_numpy(pixels), (5, 10, 80, 100), 48, "bicubic")
    np.testing.assert_allclose(found.float(), expected, atol=1)


def test_boxes_lie_inside_with_the_area_and_stretch_asked_for():
    windows = draw_windows(np.random.default_rng(0).random((2000, 4)), (0.2, 0.4), 2)
    top, left, height, width = in_pixels(windows, (200, 400)).T
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 200, 400)
    assert np.quantile(height * width / 80_000, [0, 1]) == pytest.approx([0.2, 0.4], abs=0.01)
    assert np.quantile(width / height, [0, 0.5, 1]) == pytest.approx([1, 2, 4], abs=0.1)
