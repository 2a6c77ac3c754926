import json
from hashlib import md5
from uuid import UUID

import pytest

from mixcore.data.store import Store
from support.images import write_files


def exported(stem, number):
    return f"{stem}_jpg.rf.{md5(f'{stem}{number}'.encode()).hexdigest()}.jpg"


@pytest.fixture
def groups(tmp_path, top, load):
    def groups(files, **columns):
        write_files(top, files)
        load(**columns)
        store, found = Store(tmp_path / "store"), {}
        names = store.names(range(len(store.samples)))
        for key, name in zip(store.group_keys(), names, strict=True):
            found.setdefault(key, set()).add(name.rpartition("/")[2])
        return sorted(map(sorted, found.values()))

    return groups


@pytest.mark.parametrize("layout", ["folders", "table", "several labels", "boxes"])
def test_the_views_of_a_photo_stay_together_in_any_layout(groups, layout):
    photos = [sorted(exported(f"shot{n}", view) for view in range(3)) for n in range(8)]
    rows = [(name, "xy"[n % 2]) for n, views in enumerate(photos) for name in views]
    files = {f"{label if layout == 'folders' else 'images'}/{name}": None for name, label in rows}
    if layout == "boxes":
        box = {"category_id": 1, "bbox": [1, 1, 5, 5]}
        coco = {
            "images": [{"id": n, "file_name": name} for n, (name, _) in enumerate(rows)],
            "annotations": [box | {"id": n, "image_id": n} for n in range(len(rows))],
            "categories": [{"id": 1, "name": "x"}],
        }
        files["images/_annotations.coco.json"] = json.dumps(coco)
    elif layout != "folders":
        more = ["", "|z" * (layout == "several labels")]
        lines = (f"{name},{label}{more[n % 2]}\n" for n, (name, label) in enumerate(rows))
        files["labels.csv"] = "file,label\n" + "".join(lines)
    assert groups(files) == photos


@pytest.mark.parametrize("others", [0, 60])
def test_a_stem_that_many_photos_share_makes_no_group(groups, others):
    names = [exported("image", n) for n in range(24)]
    names += [exported(f"shot{n // 2}", n) for n in range(2 * others)]
    files = {f"{'ab'[n // 2 % 2]}/{name}": None for n, name in enumerate(names)}
    assert sorted(map(len, groups(files))) == [1] * 24 + [2] * others


def test_each_class_may_have_a_photo_of_the_same_name(groups):
    files = {f"c{n // 2}/{exported('1', n)}": None for n in range(24)}
    assert list(map(len, groups(files))) == [2] * 12


def test_augmentors_output_stays_with_its_original(groups):
    files = {f"{label}/{label}_{n}.png": None for label in "ab" for n in range(2)}
    made = [f"a_original_a_1.png_{UUID(int=n)}.png" for n in range(3)]
    found = groups(files | {f"a/output/{name}": None for name in made})
    assert found == [["a_0.png"], ["a_1.png", *made], ["b_0.png"], ["b_1.png"]]


@pytest.mark.parametrize(("column", "sizes"), [("take", [2, 2]), ("group", [1, 3])])
def test_a_speaker_is_a_group_unless_a_column_gives_one(groups, column, sizes):
    names = [f"s{n // 2}_nohash_{n}.png" for n in range(4)]
    lines = (f"{name},{'ab'[n % 2]},g{n > 0}\n" for n, name in enumerate(names))
    files = dict.fromkeys(names) | {"labels.csv": f"file,label,{column}\n" + "".join(lines)}
    assert list(map(len, groups(files))) == sizes
