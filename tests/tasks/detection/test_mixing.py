import numpy as np
import pytest
import torch

from mixcore.data.crops import draw_windows
from mixcore.mixing.methods.cutmix import CutMix
from mixcore.mixing.methods.mixup import Mixup
from mixcore.mixing.plan import Plan, Step
from mixcore.mixing.rectangles import Rectangles
from mixcore.tasks.detection.boxes import BOX
from mixcore.tasks.detection.loss import BACKGROUND, Assigner, losses
from mixcore.tasks.detection.mixing import View, mix_boxes, place, weighted
from mixcore.tasks.detection.model import cells

CANVAS = 96, 64


def boxes(*corners, label=0, crowd=False, weight=1):
    result = weighted(np.array([(it, label, crowd) for it in corners], BOX))
    result["weight"] = weight
    return result


def mixed(mix, own, other):
    scene, _ = mix_boxes([own, other], Plan(np.array([1, 0]), (Step(mix, np.array([0])),)))
    return [(*box["corners"].tolist(), box["label"], box["weight"]) for box in scene]


def patch(left, top, right, bottom):
    return CutMix(Rectangles(np.array([[top, left, bottom, right]]), CANVAS[::-1]))


def test_mixup_keeps_every_box_at_the_weight_of_its_image():
    found = mixed(Mixup(np.array([0.75])), boxes((0, 0, 9, 9)), boxes((5, 5, 20, 30), label=1))
    assert found == [(0, 0, 9, 9, 0, 0.75), (5, 5, 20, 30, 1, 0.25)]


def test_cutmix_drops_a_box_under_the_patch_and_a_partners_box_outside_it():
    assert not mixed(patch(40, 0, 96, 30), boxes((50, 5, 60, 15)), boxes((0, 40, 9, 50)))


def test_cutmix_clips_the_partners_boxes_and_drops_those_mostly_hidden():
    mostly_in, mostly_out = (36, 0, 56, 10), (24, 0, 44, 10)
    own, other = boxes(mostly_in, mostly_out), boxes(mostly_in, mostly_out, label=1)
    assert mixed(patch(40, 0, 96, 30), own, other) == [(*mostly_out, 0, 1), (40, 0, 56, 10, 1, 1)]


@pytest.mark.parametrize("mix", [Mixup(np.array([0.5])), patch(0, 0, 50, 50)])
def test_an_image_with_no_boxes_mixes(mix):
    assert len(mixed(mix, boxes(), boxes((0, 0, 9, 9)))) == 1
    assert not mixed(mix, boxes(), boxes())


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_moves_a_box_with_its_pixels(flip):
    image = torch.zeros(96, 192, 3, dtype=torch.uint8)
    image[24:60, 24:96] = 255
    drawn, rng, checked = boxes(np.array([12, 24, 48, 60]) / 96), np.random.default_rng(0), 0
    for _ in range(30):
        canvas = torch.zeros(64, 96, 3, dtype=torch.uint8)
        [window] = draw_windows(rng.random((1, 4)), (0.5, 1), 1.3)
        view = View(window, rng.integers(-16, 17, 2).tolist(), flip)
        for corners in place(canvas, image, drawn, (96, 56), view)["corners"]:
            down, across = np.nonzero(canvas[..., 0].numpy() > 127)
            shown = across.min(), down.min(), across.max() + 1, down.max() + 1
            np.testing.assert_allclose(corners, shown, atol=1)
            checked += 1
    assert checked > 15


@pytest.mark.parametrize("corners", [(1, 1, 3, 3), (90, 60, 96, 64), (0, 0, 96, 64), (9, 3, 80, 6)])
def test_every_box_gets_a_cell_near_its_centre(corners):
    [targets] = Assigner(CANVAS)([boxes(corners, label=2)])
    chosen = cells(CANVAS)[targets[:, 4] == 2]
    assert len(chosen)
    assert (targets[targets[:, 4] == 2, :4] == corners).all()
    gaps = (chosen[:, :2] + chosen[:, 2:] - corners[:2] - corners[2:]) / 2
    assert (np.abs(gaps) <= 1.5 * (chosen[:, 2:] - chosen[:, :2])).all()


def test_a_faint_box_does_not_take_the_cells_of_a_clear_one():
    both = boxes((10, 10, 50, 50), weight=0.9), boxes((12, 12, 48, 48), label=1, weight=0.1)
    assert set(Assigner(CANVAS)([np.concatenate(both)])[0, :, 4]) == {BACKGROUND, 0}


def gradient(scene):
    outputs = torch.cat([torch.from_numpy(cells(CANVAS)), torch.zeros(len(cells(CANVAS)), 3)], 1)
    targets = torch.from_numpy(Assigner(CANVAS)([scene]))
    losses(outputs.requires_grad_()[None], targets).sum().backward()
    return outputs.grad, targets[0, :, 4] != BACKGROUND


def test_a_box_teaches_in_proportion_to_its_weight():
    (whole, own), (faint, _) = (gradient(boxes((9, 9, 50, 50), weight=it)) for it in (1, 0.25))
    assert whole[own].any(0).all()
    torch.testing.assert_close(faint[own], whole[own] / 4)
    torch.testing.assert_close(faint[~own], whole[~own])


def test_a_crowd_teaches_nothing():
    assert not gradient(boxes((0, 0, *CANVAS), crowd=True))[0].any()
