import json

import openpyxl
import pytest

from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.errors import DataError
from support.images import write_files

IMAGES = dict.fromkeys(f"images/{name}.png" for name in ("007", "7", "1e3", "NA"))
ROWS = "007,cat\n7,dog\n1e3,cat\nNA,dog\n"
PETS = {name: ("train", label) for name, label in zip(IMAGES, ["cat", "dog"] * 2, strict=True)}


def table(header, *cells):
    return "\n".join([header, *(f"{n},{cell}" for n, cell in zip(IMAGES, cells, strict=False))])


@pytest.mark.parametrize(
    "text",
    [
        f"id,label\n{ROWS}",
        ROWS,
        f"gone,dog\n{ROWS}",
        f"which,animal\n{ROWS}",
        f"Pets, 2024\nwhich,animal\ngone,dog\n{ROWS}",
        f"\ufeffsep=;\nImage ID;LABEL\n{ROWS}".replace(",", ";").replace("\n", "\r\n"),
        f"Labels,,\n,,\nid,label,\n\n{ROWS},,\n",
        f"id,label\n{ROWS}".replace(",", " \t "),
        f"id,label\n{ROWS}id,label\n{ROWS}",
        ',label,file\n0,cat,007.PNG\n1,dog,7.jpg\n2,"Cat", "./1e3.png"\n3,dog,images\\NA.png',
        "id,filename,class\n7,007,cat\n8,7,dog\n9,/old/images/1e3.png,cat\n10,NA,dog",
        table("path,cat,dog", "1,0", "0,1", "1.0,", "FALSE,1E+00"),
    ],
)
def test_however_it_was_saved_it_gives_one_dataset(top, load, stored, text):
    write_files(top, IMAGES | {"labels.csv": text})
    assert (load()["task"], stored()) == ("classification", PETS)


def test_labels_are_text(top, load):
    write_files(top, IMAGES | {"labels.csv": table("file,label", "007", "7", "NA", "None")})
    assert load()["classes"] == ["007", "7", "NA", "None"]


def test_kaggle(top, load, stored):
    images = dict.fromkeys(["train/1.png", "train/2.png", "test/1.png", "test/3.png"])
    tables = {"trainLabels.csv": "id,label\n1,0\n2,1\n3,1", "test.csv": "id\n1\n3"}
    write_files(top, images | tables | {"sample_submission.csv": "id,label\n1,0\n3,0"})
    report = load()["report"]
    assert stored() == {"train/1.png": ("train", "0"), "train/2.png": ("train", "1")}
    assert report["missing_names"] == ["'3' (trainLabels.csv, line 4)"]
    assert report["unlabelled_names"] == ["test/1.png", "test/3.png"]
    assert report["skipped_names"] == ["sample_submission.csv", "test.csv"]


@pytest.mark.parametrize("wrapper", ["", "training data/", "my_test/"])
def test_splits_come_from_the_images_folders(top, load, wrapper):
    files = dict.fromkeys(["train/1.png", "train/2.png", "test/3.png"])
    files["labels.csv"] = "1,a\n2,b\n3,a"
    write_files(top / wrapper, files)
    assert load()["splits"] == {"train": 2, "test": 1}


def test_folders_of_images_are_no_classes(top, load):
    images = dict.fromkeys(["train_images/a.png", "train_images/b.png", "test_images/c.png"])
    write_files(top, images | {"train.csv": "image_id,label\na.png,x\nb.png,y"})
    assert load()["report"]["counts"] == {"train": {"x": 1, "y": 1}}


def test_hugging_face_and_roboflow_keep_a_file_in_each_split(top, load, stored):
    rows = [{"file_name": "1.png", "label": ["a", "b"]}, {"file_name": "2.png", "label": []}]
    images = dict.fromkeys(f"{split}/{n}.png" for split in ("train", "valid") for n in (1, 2))
    tables = {
        "train/metadata.jsonl": "\n".join(map(json.dumps, rows)),
        "valid/_classes.csv": "filename, a, b\n1.png, 0, 1\n2.png, 1, 0\n",
    }
    write_files(top, images | tables)
    found = load()
    assert (found["task"], found["splits"]) == ("multilabel", {"train": 2, "val": 2})
    assert [*stored().values()] == [("train", "a", "b"), ("train",), ("val", "b"), ("val", "a")]


@pytest.mark.parametrize("cell", ["a b", "a|b", "a;b", '"a, b"', '"[""a"",""b""]"', "['b' 'a']"])
def test_several_labels_in_a_cell(top, load, stored, cell):
    write_files(top, IMAGES | {"labels.csv": table("file,tags", cell, "a", "b", "")})
    assert load()["task"] == "multilabel"
    assert [stored()[name][1:] for name in IMAGES] == [("a", "b"), ("a",), ("b",), ()]


@pytest.mark.parametrize(
    "names",
    [
        ["golden retriever", "labrador retriever", "pug"],
        ["dog", "hot dog"],
        ["green apple", "green pear", "red apple", "red pear"],
        ["A", "a"],
    ],
)
def test_names_stay_whole(top, load, names):
    write_files(top, IMAGES | {"labels.csv": table("file,label", *names)})
    found = load()
    assert (found["task"], found["classes"]) == ("classification", names)


def test_an_ambiguous_cell_asks_for_the_separator(top, load):
    write_files(top, IMAGES | {"labels.csv": table("file,label", "cat", "cat dog", "dog owl")})
    with pytest.raises(DataError, match=r"line 3: 'cat dog' could be .* columns\.separator"):
        load()
    assert load(separator=" ")["classes"] == ["cat", "dog", "owl"]
    assert load(separator="none")["classes"] == ["cat", "cat dog", "dog owl"]


def test_a_row_for_each_label_has_to_be_asked_for(top, load, stored):
    write_files(top, IMAGES | {"labels.csv": f"id,label\n{ROWS}007,dog"})
    with pytest.raises(DataError, match=r"line 2 and labels\.csv, line 6 label images/007\.png"):
        load()
    load(separator="|")
    assert stored()["images/007.png"] == ("train", "cat", "dog")


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("file,label,Split,patient_id", {}),
        ("f,kind,part,who", {"file": "f", "label": "Kind", "split": "part", "group": "who"}),
    ],
)
def test_splits_and_groups(tmp_path, top, load, header, columns):
    rows = [f"{n},{'ab'[n % 2]},{'Training' if n < 40 else 'test'},p{n // 4}" for n in range(42)]
    images = dict.fromkeys(f"{n}.png" for n in range(42))
    write_files(top, images | {"labels.csv": "\n".join([header, *rows])})
    assert load(**columns)["splits"] == {"train": 40, "test": 2}
    store = Store(tmp_path / "store")
    held = [int(name[:-4]) // 4 for name in store.names(store.split(0.2)["val"])]
    assert (len(held), len(set(held))) == (8, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "labels.csv is empty"),
        ("file,label\nx.png,a", "'x.png' under 'file', do not name the files"),
        ("file,label\n7,a\nx,a\ny,b", "2 of the 3 files .* not found"),
        (table("file,age,sex", "3,m", "4,f"), "'age', 'sex'. Name it in columns.label"),
        (table("file,a,b", "1,0", "0,1", "1,0", "0,1") + "\nTotal,2,2", "line 6 has '2' under 'a'"),
        (table("file,arrow,bow,target", "1,0,0", "0,0,1"), "not clear"),
        (table("file,label", "a", "a,b"), "line 3 has 3 cells"),
        (table("file,label", "a", '"b', "c"), "line 3 .* never closed"),
        (table("file,label,split", "a,train", "b,later"), "line 3 has the split 'later'"),
        (table("file,label", "", ""), "are empty"),
        ('{"file": "7", "label": {"box": [1, 2]}}', "line 1 has a JSON object"),
        (table("file,label", "猫", "狗").encode("gbk"), "not UTF-8, .* give its `encoding`"),
        ('{"file": "7", "label": 1}\n[', "line 2 is not a JSON object"),
    ],
)
def test_a_fault_is_named(top, load, text, message):
    write_files(top, IMAGES | {"labels.csv": text})
    with pytest.raises(DataError, match=message):
        load()


def test_an_id_that_fits_two_files_is_named(top, load):
    write_files(top, IMAGES | {"images/7.jpg": None, "labels.csv": ROWS})
    with pytest.raises(DataError, match=r"'7' could be images/7\.jpg or images/7\.png"):
        load()


def test_ids_cannot_reach_outside(tmp_path, top, load, stored):
    write_files(tmp_path, {"private/x.png": None})
    rows = f"{ROWS}../../private/x.png,cat\n{tmp_path}/private/x.png,cat"
    write_files(top, IMAGES | {"labels.csv": rows})
    assert (load()["report"]["missing"], stored()) == (2, PETS)
    (tmp_path / "private/labels.csv").write_text(ROWS)
    (top / "train.csv").symlink_to(tmp_path / "private/labels.csv")
    with pytest.raises(DataError, match="outside the import roots"):
        load()


@pytest.mark.parametrize("name", ["test.txt", "annotations/all.csv"])
def test_a_label_file_is_imported_by_its_path(top, load, stored, name):
    write_files(top, IMAGES | {name: ROWS, "labels.csv": "id,label\n7,other"})
    load(top / name)
    assert stored() == PETS


def test_classes_may_be_named_like_folders_of_images(top, load):
    images = dict.fromkeys(["real_images/0.png", "fake_images/1.png"])
    write_files(top, images | {"metadata.csv": "file,width,source\n0,12,web\n1,12,camera"})
    assert load()["classes"] == ["fake_images", "real_images"]


@pytest.mark.parametrize("folders", ["aabb", "xyxy"])
def test_a_label_file_may_add_to_folders_or_cut_across_them(top, load, folders):
    images = dict.fromkeys(f"{folder}/{n}.png" for n, folder in enumerate(folders))
    text = "id,label,split\n0,a,train\n1,a,val\n2,b,train\n3,b,val"
    write_files(top, images | {"labels.csv": text})
    assert load()["report"]["counts"] == {split: {"a": 1, "b": 1} for split in ("train", "val")}


def test_a_column_of_long_text_is_refused_as_class_names(tmp_path):
    files = {"1.png": None, "2.png": None, "labels.csv": f"file,label\n1.png,a\n2.png,{'b' * 501}"}
    with pytest.raises(DataError, match="501 characters, over the limit of 500"):
        import_dataset("d", write_files(tmp_path / "in", files), [tmp_path], tmp_path / "store")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("names", [["maçã", "limão"], ["50 µm", "Größe"], ["a", "é"]])
def test_excels_encodings(top, load, encoding, names):
    write_files(top, IMAGES | {"labels.csv": table("file,label", *names).encode(encoding)})
    assert load()["classes"] == sorted(names)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("shift_jis", ["犬", "猫"]), ("cp1251", ["кот", "пёс"]), ("cp1250", ["pies", "żółw"])],
)
def test_another_encoding_is_asked_for(top, load, encoding, names):
    write_files(top, IMAGES | {"labels.csv": table("file,label", *names).encode(encoding)})
    with pytest.raises(DataError, match="give its `encoding`"):
        load()
    assert load(encoding=encoding)["classes"] == names


def test_a_workbook(top, load, stored):
    book = openpyxl.Workbook()
    book.active.append(["About this survey"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Pets"],
        [],
        ["File", "Label"],
        ["007", "cat"],
        [7, "dog"],
        [],
        ["1e3", "cat"],
        ["NA", "dog"],
    ):
        sheet.append(row)
    book.save(write_files(top, IMAGES) / "survey.xlsx")
    load()
    assert stored() == PETS
    book.copy_worksheet(sheet)
    book.save(top / "survey.xlsx")
    with pytest.raises(DataError, match="The sheets 'Data' and 'Data Copy'"):
        load()


def test_columns_that_give_the_same_labels_are_no_ambiguity(top, load, stored):
    write_files(top, IMAGES | {"labels.csv": table("file,code,animal", *["0,cat", "1,dog"] * 2)})
    load()
    assert stored() == PETS


@pytest.mark.parametrize(
    "names", [["Boeing 707", "A380"], ["Boeing 707", "Cessna 172"], ["red fox", "grey owl"]]
)
def test_in_a_list_the_label_is_the_rest_of_the_line(top, load, names):
    lines = [f"{file} {names[n % 2]}" for n, file in enumerate(IMAGES)]
    assert load(write_files(top, IMAGES | {"all.txt": "\n".join(lines)}))["classes"] == sorted(
        names
    )


def test_signed_attributes_and_numbered_partitions(top, load, stored):
    files = {"attr.csv": table("file,Bald,Young", "1,-1", "1,1", "-1,1", "-1,1")}
    load(write_files(top, IMAGES | files | {"eval.csv": table("file,partition", 0, 0, 1, 2)}))
    assert [stored()[name] for name in IMAGES] == [
        ("train", "Bald"),
        ("train", "Bald", "Young"),
        ("val", "Young"),
        ("test", "Young"),
    ]


def test_a_spreadsheets_error_is_no_class(top, load):
    found = load(
        write_files(top, IMAGES | {"labels.csv": table("file,label", "1", "2.0", "#N/A", "2")})
    )
    assert (found["classes"], found["report"]["unlabelled"]) == (["1", "2"], 1)
