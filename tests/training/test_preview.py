from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from mixcore.data.thumbnails import GAP, TILE
from mixcore.schemas.job import JobSpec
from mixcore.training.preview import preview
from support.images import imported


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def plain(label, rng, side):
        return np.full((side, side, 3), 255 * label, np.uint8)

    counts = {"black": 40, "white": 40}
    return imported(tmp_path_factory.mktemp("plain"), counts, side=16, draw=plain)


@pytest.mark.parametrize("method", ["mixup", "cutmix"])
def test_each_picture_is_as_white_as_its_label_says(store, method):
    spec = JobSpec(dataset="d", mix_method=method, alpha=2, prob=0.2, label_smoothing=0.1)
    shown = preview(spec, store)
    sheet = np.asarray(Image.open(BytesIO(shown.png())))
    tiles = [sheet[GAP : GAP + TILE, GAP + i * (GAP + TILE) :][:, :TILE] for i in range(8)]
    whites = [weights.get("white", 0) for weights in shown.weights[:8]]
    np.testing.assert_allclose([tile.mean() / 255 for tile in tiles], whites, atol=0.005)
    assert any(0 < white < 1 for white in whites)


def test_a_preview_at_a_new_size_builds_no_cache(store):
    before = sorted(store.iterdir())
    assert preview(JobSpec(dataset="d", image_size=40, mix_method="none"), store, 3).step == 3
    assert sorted(store.iterdir()) == before
