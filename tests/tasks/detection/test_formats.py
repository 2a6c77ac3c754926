import json
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.errors import DataError
from mixcore.runtime.storage import CONTACT_SHEET
from mixcore.tasks.detection.boxes import BoxTable, frame_of
from support.images import saved, write_classes, write_files
from support.shapes import coco, scene, voc, yolo

SIZE = 96, 64
SPLITS = {"train": "abc", "val": "de"}
SCENES = {name: scene(seed, count=0 if name == "c" else 2) for seed, name in enumerate("abcde")}
EXPECTED = {name: (split, SCENES[name][1]) for split in SPLITS for name in SPLITS[split]}
IMAGE, BOXES = saved(SCENES["a"][0]), SCENES["a"][1]


def each(pattern, content):
    """A file for each scene."""
    return {
        pattern.format(split=split, name=name): content(*SCENES[name])
        for name, (split, _) in EXPECTED.items()
    }


def images(pattern):
    return each(pattern, lambda image, _: saved(image))


def texts(pattern):
    return each(pattern, lambda _, boxes: yolo(SIZE, boxes))


def xmls(pattern):
    return each(pattern, lambda _, boxes: voc(SIZE, boxes))


def jsons(pattern, name="{name}.png"):
    return {
        pattern.format(split=split): coco({name.format(name=it): SCENES[it] for it in names})
        for split, names in SPLITS.items()
    }


def lists(pattern, line="{}"):
    return {pattern.format(split): "\r\n".join(map(line.format, SPLITS[split])) for split in SPLITS}


NAMES = "names: [red, blue]\n"
LAYOUTS = {
    "coco": images("{split}2017/{name}.png")
    | jsons("annotations/instances_{split}2017.json")
    | jsons("annotations/person_keypoints_{split}2017.json"),
    "coco with one folder": images("images/{name}.png") | jsons("{split}.json", r"C:\x\{name}.png"),
    "coco with one file": images("{split}/{name}.png")
    | {"all.json": coco({f"{name}.png": it for name, it in SCENES.items()})},
    "roboflow coco": images("{split}/{name}.png") | jsons("{split}/_annotations.coco.json"),
    "voc": images("VOC2012/JPEGImages/{name}.png")
    | xmls("VOC2012/Annotations/{name}.xml")
    | lists("VOC2012/ImageSets/Main/{}.txt")
    | {"VOC2012/SegmentationClass/a.png": None, "VOC2012/ImageSets/Main/red_val.txt": "a -1"}
    | {"VOC2012/ImageSets/Segmentation/val.txt": "a"},
    "voc beside its images": images("{split}/{name}.png") | xmls("{split}/{name}.xml"),
    "yolo": images("images/{split}/{name}.png")
    | texts("labels/{split}/{name}.txt")
    | {"data.yaml": "path: /x\ntrain: images/train\nval: images/val\nnames:\n  0: red\n  1: blue"},
    "roboflow yolo": images("{split}/images/{name}.png")
    | texts("{split}/labels/{name}.txt")
    | {"data.yaml": f"train: ../train/images\nval: ../val/images\ntest: ../test/images\n{NAMES}"}
    | {"README.roboflow.txt": "Exported on 2 January."},
    "yolo with lists": images("images/{name}.png")
    | texts("labels/{name}.txt")
    | lists("split/{}.txt", "./images/{}.png")
    | {"set.yml": f"train: split/train.txt\nval: [split/val.txt]\n{NAMES}"},
    "darknet": images("obj/{name}.png")
    | texts("obj/{name}.txt")
    | lists("{}.txt", "data/obj/{}.png")
    | {"obj.names": "\ufeffred\r\nblue\r\n\r\n"},
}


@pytest.fixture
def boxes(tmp_path):
    """The last import, as each image's stem with its split and its boxes."""

    def boxes():
        store = Store(tmp_path / "store")
        classes = store.manifest.classes
        return {
            name.rpartition("/")[2].partition(".")[0]: (
                split,
                [
                    (classes[box["label"]], *box["corners"].tolist())
                    for box in BoxTable(store.folder)[row]
                ],
            )
            for split, rows in store.split(0).items()
            for row, name in zip(rows, store.names(rows), strict=True)
        }

    return boxes


@pytest.fixture(scope="module")
def fingerprint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    top = write_files(folder / "set", LAYOUTS["voc"])
    return import_dataset("set", top, [folder], folder / "store")["fingerprint"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes(top, load, boxes, fingerprint, layout):
    write_files(top, LAYOUTS[layout])
    dataset = load()
    assert (dataset["task"], dataset["classes"]) == ("detection", ["blue", "red"])
    assert boxes() == EXPECTED
    assert dataset["fingerprint"] == fingerprint
    assert dataset["report"]["boxes"]["counts"]["val"] == {"blue": 2, "red": 2}
    assert dataset["report"]["boxes"]["images_without"] == 1


def test_an_archive_is_read_and_its_sheet_shows_boxes(tmp_path, top, load, boxes):
    write_files(top, LAYOUTS["roboflow yolo"])
    load(top.parent / shutil.make_archive(str(top), "zip", top.parent, top.name))
    assert boxes() == EXPECTED
    sheet = np.asarray(Image.open(tmp_path / "store" / CONTACT_SHEET), int)
    assert (sheet[..., 1] - sheet[..., [0, 2]].max(2) > 40).any()  # No image has any green.


def test_a_moved_box_changes_the_fingerprint(top, load, fingerprint):
    moved = [(label, left + 1, *rest) for label, left, *rest in BOXES]
    write_files(top, LAYOUTS["voc"] | {"VOC2012/Annotations/a.xml": voc(SIZE, moved)})
    assert load()["fingerprint"] != fingerprint


def test_a_coco_file_is_imported_by_its_path(top, load, boxes):
    write_files(top, LAYOUTS["coco"])
    load(top / "annotations/instances_val2017.json")
    assert boxes() == {name: ("train", SCENES[name][1]) for name in SPLITS["val"]}


def test_splits_may_reuse_file_names(top, load, tmp_path):
    files = {"classes.txt": "red\nblue"}
    for split, name in (("train", "a"), ("val", "b")):
        files[f"images/{split}/1.png"] = saved(SCENES[name][0])
        files[f"labels/{split}/1.txt"] = yolo(SIZE, SCENES[name][1])
    write_files(top, files | {"labels/val/2.txt": "0 .5 .5 .1 .1", "images/train/2.png": None})
    assert load()["report"]["missing_names"] == ["labels/val/2.txt"]
    table = BoxTable(tmp_path / "store")
    assert [table[row]["label"].tolist() for row in range(3)] == [[0, 1], [], [1, 0]]


def test_bad_boxes_and_labels_without_images_are_reported(top, load, boxes):
    drawn = [(1, 2, 30, 40), (5, 5, 9, 9), (9, 9, 9, 20), (200, 0, 210, 9), (90, -4, 99, 10)]
    files = {"a.png": IMAGE, "a.xml": voc(SIZE, [("red", *corners) for corners in drawn])}
    files |= {"gone.xml": voc(SIZE, BOXES), "bare.png": None}
    write_files(top, files | {"b.png": None, "b.xml": voc((0, 0), [])})
    dataset = load()
    report = dataset["report"]
    assert dataset["classes"] == ["red"]
    assert [box[1:] for box in boxes()["a"][1]] == [*drawn[:2], (90, 0, 96, 10)]
    assert report["boxes"]["no_area_names"] == ["a.png: red at (9, 9, 9, 20)"]
    assert report["boxes"]["outside_names"] == ["a.png: red at (200, 0, 210, 9)"]
    assert report["boxes"]["clipped_names"] == ["a.png: red at (90, -4, 99, 10)"]
    assert (report["missing_names"], report["unlabelled_names"]) == (["gone.xml"], ["bare.png"])


def test_a_damaged_image_takes_its_boxes_with_it(top, load, boxes):
    files = {"0.png": IMAGE[: len(IMAGE) // 2], "0.xml": voc(SIZE, [("amber", 1, 1, 9, 9)])}
    write_files(top, files | {"a.png": IMAGE, "a.xml": voc(SIZE, BOXES)})
    assert list(load()["report"]["unreadable"]) == ["0.png"]
    assert boxes() == {"a": ("train", BOXES)}


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_crowds_and_difficult_objects_are_marked(top, load, format):
    files = {"a.xml": voc(SIZE, BOXES, "<difficult>1</difficult>")}
    if format == "coco":
        files = {"a.b.json": coco({"a.png": SCENES["a"]}).replace('"bbox"', '"iscrowd": 1, "bbox"')}
    write_files(top, files | {"a.png": IMAGE})
    assert load()["report"]["boxes"]["crowds"] == 2


def test_yolo_takes_polygons_confidences_and_no_names(top, load, boxes):
    lines = "3 0.25 0.25 0.5 0.25 0.375 0.75\n\n0 0.5 0.5 0.5 0.5 0.9\n"
    write_files(top, {"images/a.png": IMAGE, "labels/a.txt": lines, "images/b.png": None})
    assert "taken to show no object: 1" in " ".join(load()["report"]["notes"])
    assert boxes()["a"][1] == [("3", 24, 16, 48, 48), ("0", 24, 16, 72, 48)]
    assert boxes()["b"][1] == []


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_upright", [True, False])
def test_boxes_follow_an_exif_rotation(top, load, boxes, orientation, drawn_upright):
    (image, stored), exif = scene(1, count=1), Image.Exif()
    exif[0x0112] = orientation
    data = saved(image, exif=exif)
    down, across = np.nonzero(
        np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(data))))[..., 0] > 200
    )
    upright = [("red", across.min(), down.min(), across.max() + 1, down.max() + 1)]
    xml = voc(SIZE[::-1], upright) if drawn_upright else voc(SIZE, stored)
    write_files(top, {"a.png": data, "a.xml": xml})
    load()
    assert boxes()["a"][1] == upright


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_the_upright_size_is_known_in_every_format(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert frame_of(saved(SCENES["a"][0], format, exif=exif.tobytes())).size == SIZE[::-1]


def test_boxes_of_images_that_were_resized_are_scaled(top, load, boxes):
    write_files(top, {"a.png": IMAGE, "a.xml": voc((192, 128), [("red", 20, 20, 180, 100)])})
    assert "boxes were scaled: 1" in " ".join(load()["report"]["notes"])
    assert boxes()["a"][1] == [("red", 10, 10, 90, 50)]


def test_a_path_cannot_lead_out_of_the_dataset(top, load, boxes):
    secret = write_files(top.parent, {"secret.png": None}) / "secret.png"
    scenes = dict.fromkeys(["a.png", "b.png", "../secret.png", str(secret)], SCENES["a"])
    write_files(top, {"a.png": IMAGE, "b.png": IMAGE, "boxes.json": coco(scenes)})
    assert load()["report"]["missing"] == 2
    assert boxes().keys() == {"a", "b"}


ENTITY = '<!DOCTYPE annotation [<!ENTITY x "red">]>' + voc(SIZE, [("&x;", 1, 1, 9, 9)])
ONE = coco({"a.png": SCENES["a"]})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": ENTITY}, "a.xml declares XML entities"),
        ({"a.xml": voc(SIZE, BOXES)[:-5]}, "a.xml is not valid XML"),
        ({"a.xml": voc(SIZE, [("red", 1, 1, "nan", 9)])}, "'red' in a.xml has the bndbox"),
        ({"x.json": ONE[:-5]}, "x.json is not valid JSON"),
        ({"x.json": ONE.replace('"file_name"', '"path"')}, "x.json has no 'file_name'"),
        ({"x.json": json.dumps(json.loads(ONE) | {"categories": []})}, "has category_id 90"),
        ({"x.json": ONE.replace("a.png", "b.png")}, "are missing, such as b.png"),
        ({"test.json": ONE}, "all for the test split"),
        ({"a.txt": "0 .5 .5 .1 .1\n0 .5 .5"}, "Line 2 of a.txt"),
        ({"a.txt": "0 0,5 0,5 0,1 0,1"}, "Line 1 of a.txt"),
        ({"a.txt": "2 .5 .5 .1 .1", "classes.txt": "red\nblue"}, "a.txt has class 2"),
        ({"a.txt": "0 40 30 20 20"}, "YOLO counts in shares"),
    ],
)
def test_a_fault_in_the_annotations_is_named(top, load, files, message):
    write_files(top, files | {"a.png": IMAGE})
    with pytest.raises(DataError, match=message):
        load()


@pytest.mark.parametrize(
    "strays",
    [
        {"info.json": '{"images": 6}', "notes.xml": "<notes/>", "classes.txt": "cat\ndog"},
        {"broken.json": '{"images": [', "cat/0.xml": "<annotation>", "dog/0.txt": b"\xff\xfe"},
        {"cat/0.xml": voc(SIZE, BOXES), "dog/0.txt": "0 .5 .5 .1 .1", "boxes.json": ONE},
        {f"{name}/{n}.txt": "A photo." for name in ("cat", "dog") for n in range(3)},
        {"results.txt": "1 0.9 0.8 0.7 0.6"},
    ],
)
def test_strays_leave_class_folders_as_they_are(top, load, strays):
    write_files(write_classes(top, {"cat": 3, "dog": 3}), strays)
    dataset = load()
    assert (dataset["task"], dataset["splits"]) == ("classification", {"train": 6})
    assert dataset["report"]["skipped"] == len(strays)


def test_one_damaged_annotation_does_not_make_classes_of_folders(top, load):
    files = images("{name}/{name}.png") | xmls("{name}/{name}.xml")
    write_files(top, files | {"e/e.xml": "<annotation>"})
    with pytest.raises(DataError, match=r"e\.xml is not valid XML"):
        load()
