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
from support.ranks import run_here
from support.shapes import coco, cvat, labelme, scene, voc, yolo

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


def tables(pattern, header, row, bare=None):
    """A table for each split. `bare` is the row of an image with no box."""
    files = {}
    for split, names in SPLITS.items():
        rows = [header] if header else []
        for name in names:
            rows += [] if SCENES[name][1] else [(bare or "{}.png").format(name)]
            for label, x, y, right, bottom in SCENES[name][1]:
                sides = {"w": right - x, "h": bottom - y, "r": right, "b": bottom}
                shares = {"shares": f"{x / 96},{right / 96},{y / 64},{bottom / 64}"}
                values = {"name": name, "label": label, "id": ["red", "blue"].index(label)}
                rows.append(row.format(x=x, y=y, **values, **sides, **shares))
        files[pattern.format(split)] = "\n".join(rows)
    return files


def packed(name):
    boxes = (f"{x},{y},{r},{b},{int(it == 'red')}" for it, x, y, r, b in SCENES[name][1])
    return " ".join([f"{name}.png", *boxes])


FLAT = images("images/{name}.png")
ROBOFLOW = (
    "filename,width,height,class,xmin,ymin,xmax,ymax",
    "{name}.png,96,64,{label},{x},{y},{r},{b}",
)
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
    "coco with lists": FLAT
    | {"all.json": coco({f"{name}.png": it for name, it in SCENES.items()})}
    | lists("{}.txt"),
    "labelme": images("{split}/{name}.png")
    | each("{split}/{name}.json", lambda _, boxes: labelme(SIZE, boxes)),
    "cvat": images("images/{split}/{name}.png")
    | {"annotations.xml": cvat(SIZE, {f"{name}.png": it for name, it in EXPECTED.items()})},
    "roboflow table": images("{split}/{name}.png") | tables("{}/_annotations.csv", *ROBOFLOW),
    "table from a spreadsheet": FLAT
    | tables(
        "{}.csv",
        "Survey of 2019\r\n\r\nImage;Class;X;Y;Width;Height\r",
        "{name}.PNG;{label};{x},0;{y},0;{w};{h}\r\n;;;;;\r",
    ),
    "retinanet": FLAT
    | tables("{}.csv", "", "images/{name}.png,{x},{y},{r},{b},{label}", "images/{}.png,,,,,")
    | {"classes.csv": "red,0\nblue,1"},
    "kaggle": FLAT
    | tables(
        "{}.csv",
        "image_id,width,height,bbox,source,label",
        '{name},96,64,"[{x}.0, {y}.0, {w}.0, {h}.0]",lab,{label}',
        "{},96,64,[],lab,",
    ),
    "open images": FLAT
    | tables(
        "{}-annotations-bbox.csv",
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf",
        "{name},xclick,/m/0{id},1,{shares},0",
        "{}",
    )
    | {"class-descriptions-boxable.csv": "/m/00,red\n/m/01,blue\n/m/02,green"},
    "gtsdb": images("{split}/{name}.png")
    | tables("{}/gt.txt", "", "{name}.png;{x};{y};{r};{b};{label}"),
    "keras": FLAT
    | {"_classes.txt": "blue\nred"}
    | {f"{split}.txt": "\n".join(map(packed, names)) for split, names in SPLITS.items()},
    "json lines": FLAT
    | tables(
        "{}.jsonl",
        "",
        '{{"file": "{name}.png", "label": "{label}", "bbox": [{x}, {y}, {w}, {h}]}}',
        '{{"file": "{}.png"}}',
    ),
    "three formats that agree": FLAT
    | xmls("xml/{name}.xml")
    | texts("labels/{name}.txt")
    | tables("{}_labels.csv", *ROBOFLOW),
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


def test_coco_keys_as_some_authors_spell_them(top, load):
    right = load(write_files(top, LAYOUTS["coco"]))["fingerprint"]
    for path in top.glob("annotations/instances*.json"):
        text = path.read_text().replace('"annotations"', '"annotation"')
        path.write_text(text.replace("file_name", "filename"))
    assert load()["fingerprint"] == right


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
        ({"a.txt": "0 .5 .5 .2 .1 45"}, "a rotated box as its points"),
        ({"x.json": ONE, "y.json": ONE[:40]}, "y.json is not valid JSON.*label_file"),
        ({"x.json": ONE, "val.json": ""}, "val.json is not valid JSON"),
        ({"x.json": ONE, "a.xml": "<annotation><"}, "a.xml is not valid XML"),
        ({"x.json": ONE, "y.json": ONE.replace("a.png", "b.png")}, "images that y.json names"),
        ({"x.json": ONE, "a.xml": voc(SIZE, BOXES[:1])}, "x.json and in a.xml.*coco or to voc"),
        ({"x.json": ONE, "a.txt": "0 .5 .5 .1 .1"}, "different boxes in x.json and in a.txt"),
        ({"x.json": ONE, "y.json": ONE.replace("red", "pink")}, "x.json and in y.json.*label_f"),
        ({"x.json": ONE, "more.json": '{"a.png": [1, 2, 3, 4]}'}, "more.json may hold labels"),
        ({"a.json": '{"shapes": [{"label": "red", "points": []}]}'}, "a.json has the shape"),
        ({"x.xml": cvat(SIZE, {"a.png": ("", [("red", 1, 2, "", 4)])})}, "box of 'a.png' in x.xml"),
        ({"x.csv": "file,class,x,y,w,h\na.png,red,1,2,,4"}, "x.csv, line 2 has the class 'red'"),
        ({"x.csv": "file,class,x,y,w,h,angle\na.png,red,1,2,3,4,9"}, "x.csv has rotated boxes"),
        ({"x.csv": "file,colour,x,y,w,h\na.png,red,1,2,3,4"}, "whether 'colour' holds"),
        ({"a.xml": voc(SIZE, [("red", 40, 30, 10, 20)])}, "corners, or its corner and size"),
        ({"a.xml": voc(SIZE, [BOXES[0], ("red", 0.1, 0.1, 0.5, 0.5)])}, "all in one unit"),
        ({"a.xml": voc((200, 50), [("red", 1, 1, 9, 9)])}, "is 200 x 50, but it is 96 x 64"),
        ({"a.xml": voc(SIZE[::-1], [("red", 1, 1, 9, 90)])}, "is 64 x 96, but it is 96 x 64"),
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
        {f"{name}/{n}.txt": f"A photo of a {name}." for name in ("cat", "dog") for n in range(3)},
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


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cat/0.xml", voc(SIZE, BOXES)),
        ("cat/0.xml", "<annotation>"),
        ("dog/0.txt", "0 .5 .5 .1 .1"),
    ],
)
def test_a_few_box_files_among_class_folders_stop_the_import(top, load, name, content):
    write_files(write_classes(top, {"cat": 3, "dog": 3}), {name: content})
    with pytest.raises(DataError, match=f"{name} may hold.*set format to class-folders"):
        load()
    assert load(format="class-folders")["task"] == "classification"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n",
            "{file};12;12;2;3;9;8;{id}",
        ),
        ("filename,xmin,ymin,xmax,ymax,class\n", "{file},2,3,9,8,{name}"),
        ("", "{file},2,3,9,8,{name}"),
    ],
)
def test_class_folders_with_a_region_for_each_image_stay_classes(top, load, header, row):
    for id, name in enumerate(("cat", "dog")):
        rows = [row.format(file=f"{n}.png", id=id, name=name) for n in range(3)]
        write_files(top, {f"{name}/regions.csv": header + "\n".join(rows)})
    write_classes(top, {"cat": 3, "dog": 3})
    assert load()["task"] == "classification"


def test_folders_that_are_not_the_classes_of_a_table_leave_it_boxes(top, load):
    rows = [f"{at}/{n}.png,{'ab'[n % 2]},2,3,9,8" for at in ("day", "night") for n in range(3)]
    write_classes(top, {"day": 3, "night": 3})
    write_files(top, {"boxes.csv": "\n".join(["file,class,x1,y1,x2,y2", *rows])})
    dataset = load()
    assert (dataset["task"], dataset["classes"]) == ("detection", ["a", "b"])


def test_columns_choose_a_tables_classes_alone_unless_format_asks_for_boxes(top, load):
    rows = [f"{name}.png,{name < 'c'},2,3,9,8" for name in SCENES]
    write_files(top, FLAT | {"x.csv": "\n".join(["file,ripe,xmin,ymin,xmax,ymax", *rows])})
    assert load(label="ripe")["task"] == "classification"
    dataset = load(label="ripe", format="box-tables")
    assert (dataset["task"], dataset["classes"]) == ("detection", ["False", "True"])


def test_a_table_without_classes_has_one(top, load):
    write_files(top, {"a.png": IMAGE, "x.csv": 'image_id,bbox,source\na,"[1, 2, 3, 4]",lab'})
    assert load()["classes"] == ["object"]


RIVALS = {
    "coco": ("x.json", coco({"a.png": (SCENES["a"][0], [("red", 1, 1, 9, 9)])})),
    "voc": ("a.xml", voc(SIZE, [("voc", 1, 1, 9, 9)])),
    "labelme": ("a.json", labelme(SIZE, [("labelme", 1, 1, 9, 9)])),
    "cvat": ("x.xml", cvat(SIZE, {"a.png": ("", [("cvat", 1, 1, 9, 9)])})),
    "box-tables": ("x.csv", "a.png,1,1,9,9,box-tables"),
    "yolo": ("x.yaml", "names: [yolo]"),
}


@pytest.mark.parametrize("reader", RIVALS)
@pytest.mark.parametrize("how", ["format", "label_file", "path"])
def test_the_format_or_the_file_that_is_asked_for_is_used(top, load, reader, how):
    write_files(top, dict(RIVALS.values()) | {"a.png": IMAGE, "a.txt": "0 .5 .5 .1 .1"})
    name = RIVALS[reader][0]
    dataset = load(**{how: {"format": reader, "label_file": name, "path": top / name}[how]})
    assert dataset["report"]["reader"] == reader
    assert dataset["classes"] == ["red" if reader == "coco" else reader]


def test_any_number_of_coco_files_is_read(top, load):
    for n in range(60):
        write_files(top, {f"{n}.png": IMAGE, f"part{n}.json": coco({f"{n}.png": SCENES["a"]})})
    assert load()["splits"] == {"train": 60}


def export(folder, names, line="0 .5 .5 .5 .5"):
    settings = f"train: ../train/images\nval: ../valid/images\nnames: [{names}]"
    files = {f"{folder}/data.yaml": settings}
    for split in ("train", "valid"):
        files |= {f"{folder}/{split}/images/1.png": IMAGE, f"{folder}/{split}/labels/1.txt": line}
    return files


@pytest.mark.parametrize("count", [2, 12])
def test_each_yolo_export_has_its_own_names(top, load, count):
    for n in range(count):
        write_files(top, export(f"site{n}", f"bird{n}"))
    each = {f"bird{n}": 1 for n in range(count)}
    assert load()["report"]["boxes"]["counts"] == {"train": each, "val": each}
    assert load(label_file="site1/data.yaml")["classes"] == ["bird1"]


def test_two_yaml_files_that_differ_need_a_choice(top, load):
    files = export("x", "owl")
    write_files(top, files | {"x/new.yaml": files["x/data.yaml"].replace("owl", "hawk")})
    with pytest.raises(DataError, match=r"data\.yaml and x/new\.yaml name different classes"):
        load()
    assert load(top / "x/new.yaml")["classes"] == ["hawk"]


@pytest.mark.parametrize(
    ("folder", "message"), [("x/extra", "no split lists"), ("y", "lies outside the folder")]
)
def test_a_yolo_file_that_its_yaml_does_not_cover_stops_the_import(top, load, folder, message):
    stray = {f"{folder}/2.png": IMAGE, f"{folder}/2.txt": "0 .5 .5 .1 .1"}
    write_files(top, export("x", "owl") | stray)
    with pytest.raises(DataError, match=f"{folder}/2.txt.*{message}"):
        load()


def test_a_yolo_file_left_in_another_split_still_labels_its_image(top, load, boxes):
    files = dict(LAYOUTS["yolo"])
    files["labels/val/a.txt"] = files.pop("labels/train/a.txt")
    write_files(top, files)
    load()
    assert boxes() == EXPECTED


def one_coco(bbox, **more):
    document = json.loads(ONE)
    document["annotations"] = [{"image_id": 0, "category_id": 7, "bbox": bbox, **more}]
    return {"x.json": json.dumps(document)}


def in_cvat(shape):
    return {"x.xml": f'<annotations><image name="a.png">{shape}</image></annotations>'}


def in_labelme(kind, *points):
    return {
        "a.json": json.dumps({"shapes": [{"label": "r", "shape_type": kind, "points": points}]})
    }


ROTATED = "<cx>72</cx><cy>32</cy><w>32</w><h>24</h><angle>1.5707963</angle>"
TRACK = (
    '<track label="r"><box frame="0" xtl="60" ytl="16" xbr="84" ybr="48"/>'
    '<box frame="0" outside="1" xtl="1" ytl="1" xbr="9" ybr="9"/></track>'
)
ONE_BOX = {
    "coco, rotated": one_coco([56, 20, 32, 24], attributes={"rotation": 270.0}),
    "coco in shares": one_coco([0.625, 0.25, 0.25, 0.5]),
    "coco with corners": one_coco([60, 16, 84, 48]),
    "coco drawn backwards": one_coco([84, 48, -24, -32]),
    "coco with a polygon alone": one_coco([], segmentation=[[60, 16, 84, 20, 70, 48]]),
    "voc in shares": {"a.xml": voc(SIZE, [("r", 0.625, 0.25, 0.875, 0.75)])},
    "voc with swapped corners": {"a.xml": voc(SIZE, [("r", 84, 48, 60, 16)])},
    "voc with a width and a height": {"a.xml": voc(SIZE, [("r", 60, 16, 24, 32)])},
    "voc stretched": {"a.xml": voc((192, 32), [("r", 120, 8, 168, 24)])},
    "voc with a wrong size": {"a.xml": voc((48, 32), [("r", 60, 16, 84, 48)])},
    "rolabelimg": {
        "a.xml": f"<annotation><object><name>r</name><robndbox>{ROTATED}</robndbox></object>"
        "</annotation>"
    },
    "cvat, rotated": in_cvat('<box label="r" xtl="56" ytl="20" xbr="88" ybr="44" rotation="90"/>'),
    "cvat ellipse": in_cvat('<ellipse label="r" cx="72" cy="32" rx="16" ry="12" rotation="90"/>'),
    "cvat mask": in_cvat('<mask label="r" left="60" top="16" width="24" height="32"/><tag/>'),
    "cvat polygon": in_cvat('<polygon label="r" points="60,16;84,20;70,48"/>'),
    "labelme rectangle": in_labelme("rectangle", [84, 16], [60, 48]),
    "labelme polygon": in_labelme(None, [60, 16], [84, 20], [70, 48]),
    "yolo obb": {"a.txt": "0 .625 .5 .75 .25 .875 .5 .75 .75"},
    "labelimg obb": {"a.txt": "YOLO_OBB\n0 72 32 32 24 -90"},
    "yolo in pixels": {"a.txt": "0 72 32 24 32"},
    "yolo keypoints": {"a.txt": "0 .75 .5 .25 .5 .7 .4 2 0 0 0"},
    "yolo from 1": {"a.txt": "1 .75 .5 .25 .5", "classes.txt": "r"},
    "table of centres": {"x.csv": "file,class,x_center,y_center,w,h\na,r,.75,.5,.25,.5"},
}
AMBIGUOUS = {"voc with a width and a height", "yolo in pixels"}


@pytest.mark.parametrize("case", sorted(ONE_BOX.keys() - AMBIGUOUS))
def test_a_box_with_one_reading_is_put_right(top, load, boxes, case):
    write_files(top, ONE_BOX[case] | {"a.png": IMAGE})
    load()
    assert [box[1:] for box in boxes()["a"][1]] == [(60, 16, 84, 48)]


@pytest.mark.parametrize("case", sorted(AMBIGUOUS))
def test_a_box_with_two_readings_is_refused(top, load, case):
    write_files(top, ONE_BOX[case] | {"a.png": IMAGE})
    with pytest.raises(DataError, match="Such numbers could be"):
        load()


def test_a_circle_and_a_track_give_boxes(top, load, boxes):
    write_files(top, in_labelme("circle", [30, 30], [33, 34]) | {"a.png": IMAGE})
    load()
    assert boxes()["a"][1] == [("r", 25, 25, 35, 35)]
    frames = {f"images/frame_00000{n}.PNG": IMAGE for n in range(2)}
    write_files(top, frames | {"x.xml": f"<annotations>{TRACK}</annotations>"})
    load(format="cvat")
    assert [found for _, found in boxes().values()] == [[("r", 60, 16, 84, 48)], []]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", ["corners", "size", "centre"])
@pytest.mark.parametrize("unit", [(1, 1), SIZE])
@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_many_boxes_tell_their_unit_and_layout(top, load, boxes, seed, layout, unit, format):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, np.subtract(SIZE, 8), (80, 2))
    end = rng.integers(start + 4, SIZE)
    pairs = {"corners": (start, end), "size": (start, end - start)}
    values = np.hstack(pairs.get(layout, ((start + end) / 2, end - start))) / np.tile(unit, 2)
    listed = [{"image_id": 0, "category_id": 7, "bbox": it} for it in values.tolist()]
    files = {"x.json": json.dumps(json.loads(ONE) | {"annotations": listed})}
    if format == "yolo":
        files = {"a.txt": "\n".join(f"0 {a} {b} {c} {d}" for a, b, c, d in values)}
    write_files(top, files | {"a.png": IMAGE})
    load()
    assert [list(box[1:]) for box in boxes()["a"][1]] == np.hstack([start, end]).tolist()


def test_a_rare_image_of_doubtful_size_is_left_out_by_name(top, load):
    for n in range(60):
        size = SIZE if n else SIZE[::-1]
        write_files(top, {f"{n}.png": IMAGE, f"{n}.xml": voc(size, [("red", 1, 1, 9, 9)])})
    assert load()["report"]["unlabelled_names"] == ["0.png"]


def test_names_that_differ_in_case_or_unicode_form_are_one_class(top, load):
    names = ["Cafe\u0301", "caf\u00e9", "cafe\u0301", "A", "a"]
    write_files(top, {"a.png": IMAGE, "a.xml": voc(SIZE, [(it, 1, 1, 9, 9) for it in names])})
    assert load()["report"]["boxes"]["counts"] == {"train": {"A": 1, "a": 1, "caf\u00e9": 3}}


def test_json_in_another_encoding_is_refused_until_that_is_given(top, load):
    content = labelme(SIZE, [("cat", 1, 1, 9, 9)]).replace("cat", "\u72d7").encode("gbk")
    write_files(top, {"a.png": IMAGE, "a.json": content})
    with pytest.raises(DataError, match="give its `encoding`"):
        load()
    assert load(encoding="gbk")["classes"] == ["\u72d7"]


def test_a_class_that_only_validation_has_is_scored(tmp_path, top, load):
    write_files(
        top, LAYOUTS["voc"] | {"VOC2012/Annotations/d.xml": voc(SIZE, [("x", 1, 1, 40, 40)])}
    )
    assert "cannot be learnt" in " ".join(load()["report"]["notes"])
    tiny = {"model": "test_resnet", "pretrained": False, "precision": "fp32", "image_size": 64}
    result = run_here(tmp_path / "store", **tiny, epochs=1).result
    assert np.isfinite([result["val_loss"], result["val_map"], result["val_map50"]]).all()


def test_a_table_of_boxes_is_never_taken_for_one_of_classes(top, load):
    rows = "".join(f"{name}.png,{name < 'c'},2,3,9,8\n" for name in SCENES)
    files = {"boxes.csv": f"file,label,x,y,w,h\n{rows}", "labels.csv": "file,label\na.png,True"}
    write_files(top, FLAT | files)
    with pytest.raises(DataError, match=r"labels\.csv may hold labels"):
        load()


def test_ids_are_not_moved_in_one_split_alone(top, load):
    files = {
        f"{split}/{name}": it
        for split in SPLITS
        for name, it in (("1.png", IMAGE), ("classes.txt", "red\nblue"))
    }
    write_files(
        top, files | {"train/1.txt": "1 .5 .5 .1 .1\n2 .2 .2 .1 .1", "val/1.txt": "1 .5 .5 .1 .1"}
    )
    with pytest.raises(DataError, match="name the same classes, but only"):
        load()


def test_a_table_of_boxes_gives_groups_and_may_count_classes_from_one(tmp_path, top, load):
    rows = [f"{n}.png,1,2,10,11,{1 + n % 2},p{n // 4}" for n in range(8)]
    table = "\n".join(["file,xmin,ymin,xmax,ymax,class,patient_id", *rows])
    files = dict.fromkeys(f"{n}.png" for n in range(8))
    write_files(top, files | {"boxes.csv": table, "classes.txt": "cyst\nstone"})
    assert load()["classes"] == ["cyst", "stone"]
    assert len(set(Store(tmp_path / "store").group_keys())) == 2


def test_lists_of_splits_are_read_and_their_missing_images_counted(top, load):
    files = {f"JPEGImages/s{n}.png": IMAGE for n in range(4)}
    files |= {f"Annotations/s{n}.xml": voc(SIZE, SCENES["a"][1]) for n in range(4)}
    lists = {"ImageSets/Main/train_list.txt": "s0\ns1", "ImageSets/Main/val_list.txt": "s2\ns3\nx"}
    found = load(write_files(top, files | lists))
    assert (found["splits"], found["report"]["missing"]) == ({"train": 2, "val": 2}, 1)
    with pytest.raises(DataError, match="2 of the 3 images in ImageSets/Main/val_list"):
        load(write_files(top, {"ImageSets/Main/val_list.txt": "s2\nx\ny"}))


def test_create_ml_gives_a_box_by_its_centre(tmp_path, top, load):
    box = {"label": "pin", "coordinates": {"x": 20, "y": 30, "width": 10, "height": 8}}
    write_files(
        top, {"a.png": IMAGE, "boxes.json": json.dumps([{"image": "a.png", "annotations": [box]}])}
    )
    assert load()["report"]["reader"] == "createml"
    assert BoxTable(tmp_path / "store")[0]["corners"].tolist() == [[15, 26, 25, 34]]
