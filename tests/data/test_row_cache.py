from mixcore.data.row_cache import RowCache


def read(cache, row):
    record = bytearray(4)
    return bytes(record) if cache.read(row, memoryview(record)) else None


def test_only_rows_that_were_written_whole_are_read(tmp_path):
    writer, reader = (RowCache(tmp_path / "rows", 4, 9) for _ in range(2))
    for row, record in {1: b"abcd", 3: bytes(4), 5: b"efgh"}.items():
        writer.write(row, memoryview(record))
    (tmp_path / "rows").write_bytes((tmp_path / "rows").read_bytes().replace(b"gh", b"??"))
    assert [read(reader, row) for row in range(7)] == [None, b"abcd", None, bytes(4), *[None] * 3]


def test_a_cache_that_would_fill_the_disk_keeps_nothing(tmp_path):
    cache = RowCache(tmp_path / "rows", 4, 2**60)
    cache.write(0, memoryview(b"abcd"))
    assert read(cache, 0) is None
    assert not list(tmp_path.iterdir())
