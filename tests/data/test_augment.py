import numpy as np
import pytest
import torch

from mixcore.data.augment import Draws, Normalise, augment, erase, move
from mixcore.schemas.recipe import Augmentation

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


def test_erasing_zeroes_its_box_alone():
    batch = torch.ones(2, 3, 6, 6)
    erase(batch, np.array([[1, 2, 3, 4], [0, 0, 0, 0]]))
    assert batch[0, :, 1:4, 2:6].sum() == 0
    assert batch.sum() == 2 * 3 * 36 - 3 * 12


def test_no_augmentation_only_normalises_into_channels_last():
    rng = np.random.default_rng(0)
    images, mean, std = noise(rng, 3, 8), [0.1, 0.5, 0.9], [0.2, 0.3, 0.4]
    draws = Draws.of(rng, 3, np.arange(3))
    batch = augment(images, NOTHING, np.ones(3, bool), Normalise(mean, std, CPU), draws)
    assert batch.is_contiguous(memory_format=torch.channels_last)
    expected = (images / 255 - torch.tensor(mean)) / torch.tensor(std)
    torch.testing.assert_close(batch.permute(0, 2, 3, 1), expected)
