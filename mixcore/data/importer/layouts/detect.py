"""From the path of an import, which may be an archive or one file, to a `Source`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from mixcore.data.importer.layouts.archives import is_archive, unpack
from mixcore.data.importer.layouts.pick import read_folder, read_named
from mixcore.data.importer.layouts.pixel_tables import has_pixels
from mixcore.data.importer.layouts.readers import read_parquet_files
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.masks import exclude_masks
from mixcore.data.importer.source import Source
from mixcore.data.importer.tree import Tree
from mixcore.data.media import IMAGES, SAMPLE_SUFFIXES, commonest_medium
from mixcore.errors import DataError
from mixcore.runtime.files import LABEL_SUFFIXES, SHEET_SUFFIXES, samples_folder, utf8
from mixcore.runtime.progress import OnProgress
from mixcore.schemas.dataset import ImportOptions


@dataclass(frozen=True)
class ReadRequest:
    roots: Sequence[Path]
    options: ImportOptions
    progress: OnProgress

    def tree(self, top: Path, roots: Sequence[Path]) -> Tree:
        tree = Tree(
            top, roots, SAMPLE_SUFFIXES, self.options, lambda it: self.progress("listing", it, None)
        )
        files = []
        with suppress(DataError):  # Raised again by a reader that needs the folder.
            for folder, (_, names, _) in islice(tree.walk(top), 50):
                files += [(it, (folder / it).read_bytes) for it in names[:: len(names) // 50 + 1]]
        tree.narrow(commonest_medium(files).suffixes)  # Files of the other kind are clutter.
        return tree

    def allows(self, path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, self.roots))


@contextmanager
def open_source(path: Path, scratch: Path, request: ReadRequest) -> Iterator[Source]:
    """Read a folder or a file. An upload has no name, so a file's kind is told by its content."""
    name = utf8(path.name) if request.allows(path) else "The upload"
    head = b"" if path.is_dir() else _head(path, name)
    with TemporaryDirectory(prefix="unpacked-", dir=scratch) as folder:
        unpacked = Path(folder).resolve()
        (top := unpacked / "outer").mkdir()
        if path.is_dir():
            yield _read_tree(request.tree(path, request.roots), unpacked, request)
        elif not head.strip():
            raise DataError(f"{name} is empty.")
        elif head.startswith(b"PAR1"):
            yield read_parquet_files({name: path}, request.options)
        elif is_archive(head) and path.suffix.lower() not in SHEET_SUFFIXES:
            unpack({"": path}, top, request.options.encoding, request.progress)
            yield _read_tree(request.tree(top, [top]), unpacked, request)
        elif has_pixels(path):
            (link := top / (path.name if request.allows(path) else "upload.csv")).symlink_to(path)
            yield read_named(Scan(request.tree(top, [top, path.resolve()]), request.progress), link)
        elif not request.allows(path):
            raise DataError(
                "The upload is not a zip, a tar, a parquet file or a table of pixels. Pack the "
                "samples, with their label file if they have one, in a zip."
            )
        elif b"\0" in head and path.suffix.lower() not in LABEL_SUFFIXES:
            raise DataError(f"{name} is not a folder, an archive, a parquet file or a label file.")
        else:
            around = samples_folder(path)
            tree = request.tree(around if request.allows(around) else path.parent, request.roots)
            yield _read_tree(tree, unpacked, request, path)


def _read_tree(
    tree: Tree, scratch: Path, request: ReadRequest, label_file: Path | None = None
) -> Source:
    shards = tree.near_top(lambda name: name.endswith((".tar", ".npz")))
    if shards and not label_file and not tree.has_media(tree.top):
        tree = _with_shards_unpacked(tree, shards, scratch / "shards", request)
    masks = exclude_masks(tree) if tree.suffixes == IMAGES.suffixes else 0
    scan = Scan(tree, request.progress)
    if not label_file and request.options.label_file:
        label_file = scan.file_named(request.options.label_file)
    source = read_named(scan, label_file) if label_file else read_folder(scan)
    if masks:
        source.notes.append(f"Segmentation masks, which are no samples, left out: {masks:,}.")
    return source


def _with_shards_unpacked(tree: Tree, shards: list[Path], top: Path, request: ReadRequest) -> Tree:
    """A mirror of `tree`, in which each shard has become a folder of its name."""
    for folder, listing in tree.walk(tree.top):
        (mirror := top / folder.relative_to(tree.top)).mkdir()
        for name in listing.others:
            if folder / name not in shards:
                (mirror / name).symlink_to(folder / name)
    places = {str(it.relative_to(tree.top).with_suffix("")): tree.confined(it) for it in shards}
    unpack(places, top, request.options.encoding, request.progress)
    return request.tree(top, [top, *tree.roots])


def _head(path: Path, name: str) -> bytes:
    if not path.is_file():
        raise DataError(f"{name} is neither a file nor a folder.")
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror}.") from error
