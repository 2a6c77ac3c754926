import io
import shutil
import stat
import struct
import sys
import tarfile
import zipfile
import zlib

import pyarrow as pa
import pytest

from mixcore.data.importer.layouts import archives
from mixcore.errors import DataError
from support.images import photo, saved

IMAGES = {f"{label}/{n}.png": saved(photo(n, (12, 12))) for n, label in enumerate("aabb")}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files, compression="", **last):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            for field, value in last.items() if name == list(files)[-1] else ():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@pytest.fixture
def upload(tmp_path, load):
    def upload(data):
        (tmp_path / "upload").write_bytes(data)
        return load(tmp_path / "upload")

    return upload


@pytest.fixture
def refused(tmp_path, upload):
    def refused(data, message):
        with pytest.raises(DataError, match=message) as caught:
            upload(data)
        assert str(tmp_path) not in str(caught.value)
        assert not list((tmp_path / "store").iterdir())

    return refused


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz", "zstd"])
def test_a_tar_is_told_by_its_content(tmp_path, upload, compression):
    files = {f"./export/{name}": data for name, data in IMAGES.items()}
    if compression == "zstd":
        data = pa.compress(tarred(files), "zstd", asbytes=True)
    else:
        data = tarred(files, compression)
    assert upload(data)["splits"] == {"train": 4}
    assert not any(path.is_dir() for path in (tmp_path / "store").iterdir())


def test_zips_from_windows_and_macos(upload):
    files = {"pets\\" + name.replace("/", "\\"): data for name, data in IMAGES.items()}
    files |= {"pets\\a\\": b"", "__MACOSX/pets/a/._0.png": b"fork"}
    files |= {"pets/cafXX/0.png": IMAGES["a/0.png"], "pets/b/thY.png": IMAGES["a/1.png"]}
    found = upload(zipped(files).replace(b"cafXX", "café".encode()).replace(b"thY", b"th\xe9"))
    assert found["classes"] == ["a", "b", "café"]
    assert found["report"]["skipped_names"] == ["__MACOSX"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="zipfile does not read that field")
def test_a_zip_may_give_a_name_again_in_unicode(upload):
    member, name = zipfile.ZipInfo("_/0.png"), "猫/0.png".encode()
    member.extra = struct.pack("<HHBL", 0x7075, 5 + len(name), 1, zlib.crc32(b"_/0.png")) + name
    assert upload(zipped(IMAGES | {member: IMAGES["a/0.png"]}))["classes"] == ["a", "b", "猫"]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_escapes_are_refused(tmp_path, upload, pack):
    for name in ("../../out.png", "a\\..\\..\\..\\out.png", f"{tmp_path}/out.png", "C:\\out.png"):
        with pytest.raises(DataError, match="outside its folder"):
            upload(pack(IMAGES | {name: b"x"}))
    assert not list(tmp_path.rglob("out.png"))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE])
def test_links_and_devices_in_a_tar_are_refused(refused, kind):
    refused(tarred(IMAGES | {"a/x.png": b""}, type=kind, linkname="0.png"), "'a/x.png' is a link")


def test_a_link_in_a_zip_is_refused(refused):
    link = zipfile.ZipInfo("a/x.png")
    link.external_attr = stat.S_IFLNK << 16
    refused(zipped(IMAGES | {link: b"0.png"}), "'a/x.png' is a link")


@pytest.mark.parametrize("pack", [zipped, lambda files: tarred(files, "gz")])
def test_limits_are_kept(refused, monkeypatch, pack):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 10**6)
    refused(pack(IMAGES | {"a/bomb.png": bytes(4 * 10**6)}), "over 100 times its own size")
    refused(pack({"a/" * 40 + "0.png": b""}), "too long a name or path")
    refused(pack(IMAGES | {"a/0.png/1.png": b""}), "clashes with another")
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    refused(pack(IMAGES), "more than 3 members")
    full = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: full)
    refused(pack(IMAGES), "GB free")


def test_headers_cannot_fill_the_memory(refused, monkeypatch):
    refused(tarred(IMAGES, "gz", pax_headers={"comment": "x" * 2**21}), "impossible size")
    monkeypatch.setattr(archives, "MAX_INDEX_BYTES", 10**5)
    refused(zipped({f"{n:0200}": b"" for n in range(1000)}), "members")


def test_an_archive_cut_anywhere_is_refused(refused):
    for data in (zipped(IMAGES), tarred(IMAGES, "gz"), tarred(IMAGES, "xz"), tarred(IMAGES, "bz2")):
        for length in (20, len(data) // 2, len(data) - 3):
            refused(data[:length], "cut short")
    for length in range(512, 4097, 256):
        refused(tarred(IMAGES)[:length], "cut short")


def test_what_cannot_be_unpacked_is_named(refused):
    encrypted = bytearray(zipped(IMAGES))
    encrypted[encrypted.index(b"PK\x01\x02") + 8] |= 1
    refused(encrypted, "encrypted")
    refused(zipped(IMAGES, zipfile.ZIP_BZIP2), "compressed with bzip2")
    refused(zipped({"xl/workbook.xml": b""}), "Excel workbook")
    refused(zipped({"1.png": b""}), "holds no class folders")
    refused(zipped(dict.fromkeys(IMAGES, b"<html>")), "4 of 4 images .* such as a/0.png")
    refused(b"", "The upload is empty")
    for data in (IMAGES["a/0.png"], b"file,label\n0.png,a\n"):
        refused(data, "not a zip, a tar, a parquet file or")
