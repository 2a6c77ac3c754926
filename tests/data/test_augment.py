import numpy as np
import pytest
import torch

from mixcore.data.augment import Normalise, augment, crop_all, crop_each, draw_boxes, erase, move
from mixcore.recipe import Augmentation

CPU = torch.device("cpu")
NOTHING = Augmentation(flip=False, shift=0, crop_scale=1, crop_ratio=1, erase=0, mask=0)


def noise(rng, count, side):
    return torch.from_numpy(rng.integers(0, 256, (count, side, side, 3), dtype=np.uint8))


@pytest.mark.parametrize("seed", range(20))
def test_moving_is_a_crop_of_the_reflected_image(seed):
    rng = np.random.default_rng(seed)
    count, side = rng.integers(1, 6), rng.integers(4, 20)
    images, reach = noise(rng, count, side), side // 2
    offsets, flips = rng.integers(-reach, reach + 1, (count, 2)), rng.random(count) < 0.5
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "reflect")
    for row, moved in enumerate(move(images, offsets, flips)):
        top, left = offsets[row] + reach
        expected = padded[row, top : top + side, left : left + side]
        np.testing.assert_array_equal(moved, expected[:, ::-1] if flips[row] else expected)


def test_the_cpu_and_gpu_crops_agree_on_smooth_images():
    ramps = np.stack(np.meshgrid(np.arange(40) * 3, np.arange(40) * 5), -1)[..., [0, 1, 1]]
    images = torch.from_numpy(ramps.astype(np.uint8)).expand(20, -1, -1, -1).contiguous()
    boxes = draw_boxes(np.random.default_rng(0), 20, 40, (0.2, 1), 1.5)
    assert (crop_each(images, boxes, 32) - crop_all(images, boxes, 32)).abs().max() < 3


def test_boxes_lie_inside_with_the_area_and_stretch_asked_for():
    top, left, height, width = draw_boxes(np.random.default_rng(0), 2000, 200, (0.2, 0.4), 2).T
    assert min(top.min(), left.min()) == 0
    assert max((top + height).max(), (left + width).max()) == 200
    assert np.quantile(height * width / 200**2, [0, 1]) == pytest.approx([0.2, 0.4], abs=0.01)
    assert np.quantile(width / height, [0, 0.5, 1]) == pytest.approx([0.5, 1, 2], abs=0.05)


def test_erasing_zeroes_its_box_alone():
    batch = torch.ones(2, 3, 6, 6)
    erase(batch, np.array([[1, 2, 3, 4], [0, 0, 0, 0]]))
    assert batch[0, :, 1:4, 2:6].sum() == 0
    assert batch.sum() == 2 * 3 * 36 - 3 * 12


def test_no_augmentation_only_normalises_into_channels_last():
    rng = np.random.default_rng(0)
    images, mean, std = noise(rng, 3, 8), [0.1, 0.5, 0.9], [0.2, 0.3, 0.4]
    batch = augment(images, NOTHING, np.ones(3, bool), 8, Normalise(mean, std, CPU), rng)
    assert batch.is_contiguous(memory_format=torch.channels_last)
    expected = (images / 255 - torch.tensor(mean)) / torch.tensor(std)
    torch.testing.assert_close(batch.permute(0, 2, 3, 1), expected)
