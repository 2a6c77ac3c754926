"""The SQLite file: many readers, and one writer at a time."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ParamSpec

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.orm import Session

from mixcore.errors import StorageError
from mixcore.runtime.storage import Storage
from mixcore_api.db.notifier import Notifier

log = logging.getLogger(__name__)

P = ParamSpec("P")


class Transaction(Session):
    """A session that writes. What cannot be rolled back waits until it has committed."""

    def __init__(self, engine: Engine, files: Storage, notifier: Notifier) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.files = files
        self._notifier = notifier
        self._effects: list[Callable[[], object]] = []

    def after_commit(self, effect: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        self._effects.append(partial(effect, *args, **kwargs))

    def announce(self, *keys: str) -> None:
        # Waiters go first, because deleting files can take a while.
        self._effects[:0] = [partial(self._notifier.announce, key) for key in keys]

    def run_effects(self) -> None:
        for effect in self._effects:
            try:
                effect()
            except OSError as error:
                log.warning("Could not tidy the storage folder: %s", error)


class Database:
    def __init__(self, file: Path, files: Storage, notifier: Notifier) -> None:
        self._file, self.files, self._notifier = file, files, notifier
        # SQLite's own lock makes a waiting writer sleep and retry; this one hands over at once.
        self._writing = threading.Lock()
        # The pool has no limit of its own: the threads that use it are few.
        self.engine = create_engine(URL.create("sqlite", database=str(file)), pool_size=0)
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    def read(self) -> Session:
        """A session that reads a snapshot, and waits for no writer."""
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """A transaction that commits on leaving. One that changed nothing touches no disk."""
        with self._writing, Transaction(self.engine, self.files, self._notifier) as tx, tx.begin():
            yield tx
        tx.run_effects()

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "mixcore_api.db:migrations")
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.engine.begin() as connection:
            version = MigrationContext.configure(connection).get_current_revision()
            if version and version not in known:
                raise StorageError(
                    f"{self._file} was written by a newer release of mixcore (format {version}). "
                    "Upgrade mixcore, or restore a backup."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # Left to itself, the driver begins no transaction for a read or a migration.
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
