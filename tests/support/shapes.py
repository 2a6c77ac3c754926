"""Small detection datasets, made on the spot."""

import json

import numpy as np
from PIL import Image

from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.schemas.job import JobSpec
from mixcore.training.task import open_task
from mixcore.training.train_step import TrainStep
from support.images import saved, write_files

COLOURS = {"blue": (30, 30, 230), "red": (230, 30, 30)}


def scene(seed, size=(96, 64), count=2):
    """An image of rectangles side by side, and each one's label and corners."""
    rng, (width, height) = np.random.default_rng(seed), size
    pixels, boxes = rng.integers(110, 140, (height, width, 3), dtype=np.uint8), []
    for place in range(count):
        label, lane = sorted(COLOURS)[(seed + place) % 2], width // count
        across, down = rng.integers(lane // 2, lane - 2), rng.integers(height // 3, height * 2 // 3)
        left, top = place * lane + rng.integers(lane - across), rng.integers(height - down)
        pixels[top : top + down, left : left + across] = COLOURS[label]
        boxes.append((label, *map(int, (left, top, left + across, top + down))))
    return Image.fromarray(pixels), boxes


def coco(scenes, **extra):
    """`scenes` maps each file's name to its image and boxes."""
    ids = {"red": 7, "blue": 90}
    document = {"categories": [{"id": id, "name": name} for name, id in ids.items()]}
    document |= {"images": [], "annotations": []}
    for id, (name, (image, boxes)) in enumerate(scenes.items()):
        entry = {"id": id, "file_name": name, "width": image.width, "height": image.height}
        document["images"].append(entry)
        for label, left, top, right, bottom in boxes:
            box = [left, top, right - left, bottom - top]
            document["annotations"].append({"image_id": id, "category_id": ids[label], "bbox": box})
    return json.dumps(document | extra)


def voc(size, boxes, more=""):
    objects = "".join(
        f"<object><name>{label}</name>{more}<bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for label, left, top, right, bottom in boxes
    )
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>stale.jpg</filename>{size}{objects}</annotation>"


def labelme(size, boxes):
    shapes = [
        {"label": label, "points": [corners[:2], corners[2:]], "shape_type": "rectangle"}
        for label, *corners in boxes
    ]
    return json.dumps({"shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]})


def cvat(size, images):
    """`images` maps each file's name to its subset and boxes."""
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    elements = "".join(
        f'<image name="{name}" subset="{subset}" width="{size[0]}" height="{size[1]}">'
        f"{''.join(box.format(*it) for it in boxes)}</image>"
        for name, (subset, boxes) in images.items()
    )
    return f"<annotations><version>1.1</version>{elements}</annotations>"


def yolo(size, boxes):
    lines = []
    for label, *corners in boxes:
        start, end = np.reshape(corners, (2, 2)) / size
        values = " ".join(f"{value:.6f}" for value in (*(start + end) / 2, *(end - start)))
        lines.append(f"{['red', 'blue'].index(label)} {values}\n")
    return "".join(lines)


def imported_shapes(folder, train=32, val=7):
    """Mostly landscape, with a larger portrait image and an empty one in each split."""
    files = {}
    for split, seeds in {"train": range(train), "val": range(1000, 1000 + val)}.items():
        scenes = {f"{seed}.png": scene(seed) for seed in seeds[2:]}
        scenes |= {"tall.png": scene(seeds[0], (128, 192), 1), "bare.png": scene(seeds[1], count=0)}
        files |= {f"{split}/{name}": saved(image) for name, (image, _) in scenes.items()}
        files[f"{split}/_annotations.coco.json"] = coco(scenes)
    import_dataset("test", write_files(folder / "images", files), [folder], folder / "store")
    return folder / "store"


def scores_of(ranks, store, spec, model):
    task = open_task(JobSpec(dataset="test", **spec), Store(store), ranks, model)
    return TrainStep(task, ranks).evaluate("val").measures
