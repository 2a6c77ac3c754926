"""A storage folder belongs to one home, since an API deletes what its database does not know.

The home has a random id, and the storage folder records it. A backup copies both, so the pair can
be restored anywhere.
"""

import fcntl
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from mixcore.errors import StorageError
from mixcore.runtime.settings import Settings
from mixcore.runtime.storage import write_file
from mixcore_api.cluster.leases import PRODUCTS

ID_FILE = "home-id"
"""In the home."""
OWNER_FILE, LOCK_FILE = "owner.json", "owner.lock"
"""In the storage folder."""
_ADVICE = "Set MIXCORE_STORAGE to another folder, or MIXCORE_HOME to the home that owns this one."


class Owner(BaseModel):
    id: str
    home: Path
    storage: Path
    inode: int
    """With `storage`, this tells the folder itself from a copy of it."""


def claim(settings: Settings) -> BinaryIO:
    """Take the storage folder for this home, or refuse. It is locked while the result is open."""
    home, storage = settings.home, settings.storage
    storage.mkdir(parents=True, exist_ok=True)
    lock = (storage / LOCK_FILE).open("ab")
    try:
        _lock(lock, storage)
        id = _id_of(home)
        if not id:
            write_file(home / ID_FILE, (id := secrets.token_hex(16)).encode())
        ours = Owner(id=id, home=home, storage=storage, inode=storage.stat().st_ino)
        recorded = _read_owner(storage / OWNER_FILE)
        if recorded:
            _check_owner(recorded, ours)
        elif not storage.is_relative_to(home) and _holds_anothers_work(storage, home):
            raise StorageError(f"{storage} holds the work of a home other than {home}. {_ADVICE}")
        if recorded != ours:
            write_file(storage / OWNER_FILE, ours.model_dump_json().encode())
    except BaseException:
        lock.close()
        raise
    return lock


def _lock(file: BinaryIO, storage: Path) -> None:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise StorageError(
            f"Another API is using {storage}. Set MIXCORE_STORAGE to another folder."
        ) from None


def _id_of(home: Path) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return (home / ID_FILE).read_text().strip()
    return None


def _read_owner(file: Path) -> Owner | None:
    with suppress(FileNotFoundError, ValidationError):
        return Owner.model_validate_json(file.read_bytes())
    return None


def _check_owner(recorded: Owner, ours: Owner) -> None:
    if recorded.id != ours.id:
        raise StorageError(
            f"{ours.storage} belongs to another home, which was last at {recorded.home}. {_ADVICE}"
        )
    same_folder = (recorded.storage, recorded.inode) == (ours.storage, ours.inode)
    if same_folder and _id_of(recorded.home) == ours.id and not recorded.home.samefile(ours.home):
        raise StorageError(
            f"{ours.storage} belongs to {recorded.home}, of which {ours.home} is a copy. Give the "
            "copy a copy of the storage folder, or if it replaces that home, move that one away."
        )


def _holds_anothers_work(storage: Path, home: Path) -> bool:
    """Whether a folder with no recorded owner, as from earlier releases, has another's files."""
    stored = {
        folder.name for kind in ("objects", "uploads") for folder in storage.glob(f"{kind}/*")
    }
    if not (database := home / "mixcore.db").exists():
        return bool(stored)
    with closing(sqlite3.connect(database)) as connection:
        try:
            rows = connection.execute("SELECT id FROM jobs UNION SELECT id FROM datasets")
            known = {id for (id,) in rows}
        except sqlite3.DatabaseError as error:
            if not stored:
                return False
            raise StorageError(f"Cannot open the database in {home}: {error}.") from error
    # A home whose jobs and datasets were all deleted may still have left unfinished files.
    products = (f"objects/*/*/{names[0]}" for names in PRODUCTS.values() if names)
    return stored.isdisjoint(known) and any(any(storage.glob(it)) for it in products)
