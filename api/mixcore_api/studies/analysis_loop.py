"""Reads the results of each study that has changed and analyses them, outside any write."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import undefer

from mixcore.schemas.messages import RELEASE
from mixcore.schemas.responses import ENDED
from mixcore_api.db import notifier
from mixcore_api.db.database import Database, Transaction
from mixcore_api.db.tables import RunRow, StudyRow
from mixcore_api.studies import lifecycle, runs
from mixcore_api.studies.run_results import RunResult

_analysing = threading.Lock()
"""A request to cancel also analyses, and an older analysis must not overwrite a newer one."""


def analyse_changed(database: Database) -> None:
    with database.read() as session:
        changed = session.scalars(select(StudyRow.id).where(StudyRow.unanalysed > 0)).all()
    for id in changed:
        analyse(database, id)


def analyse(database: Database, id: str) -> None:
    """Analyse one study. An error in it fails it; a database error is raised, and may pass."""
    with _analysing:
        try:
            _read_results(database, StudyRow.id == id)
            while _analyse(database, id):
                pass
        except OperationalError:
            raise
        except Exception as error:
            with database.write() as tx:
                if study := StudyRow.find(tx, id):
                    lifecycle.fail(tx, study, error)


@contextmanager
def write_after_results_read(database: Database, job: str) -> Iterator[Transaction]:
    """A transaction in which `job` can be deleted, since every study has copied its result."""
    while True:
        with database.write() as tx:
            runs.sync_states(tx)
            if not tx.scalar(select(RunRow.job).where(RunRow.job == job, runs.UNREAD)):
                yield tx
                return
        _read_results(database, RunRow.job == job)


def _read_results(database: Database, which: ColumnElement[bool]) -> None:
    with database.write() as tx:
        runs.sync_states(tx)
    with database.read() as session:
        outcomes = runs.unread_outcomes(session, tx.files, which)
    if outcomes:
        with database.write() as tx:
            runs.store(tx, outcomes)


def _analyse(database: Database, id: str) -> bool:
    """Store a new analysis. True if stale runs were dropped instead, so another is needed."""
    from mixcore_api.studies.analysis import Analysis  # It brings numpy and scipy.

    with database.read() as session:
        seen = StudyRow.find(session, id)
        if seen is None or not seen.unanalysed:
            return False
        own = select(RunRow).where(RunRow.study == seen.number).options(undefer(RunRow.result_json))
        rows = session.scalars(own.order_by(RunRow.seed)).all()
    if any(run.state == "succeeded" and run.score is None for run in rows):
        return False  # It has only just ended, and has asked for another analysis.
    known = [
        (run, RunResult.model_validate_json(run.result_json)) for run in rows if run.result_json
    ]
    if stale := [run for run, it in known if it.release != RELEASE]:
        with database.write() as tx:
            _repeat_stale(tx, id, stale)
        return True
    found = Analysis(seen, rows, known)
    conclusion, details = found.conclusion(), found.details()
    with database.write() as tx:
        study = StudyRow.find(tx, id)
        # Whatever changed meanwhile has asked for another analysis.
        if study is None or study.unanalysed != seen.unanalysed:
            return False
        study.unanalysed, study.conclusion = 0, conclusion.model_dump()
        study.findings = [finding.model_dump() for finding in found.findings]
        study.details = [detail.model_dump() for detail in details]
        tx.announce(notifier.study_state(id))
        if found.over:
            tx.execute(update(RunRow).where(RunRow.study == study.number).values(result_json=None))
            if study.state not in ENDED:
                lifecycle.end(tx, study, "failed" if found.error else "succeeded", found.error)
    return False


def _repeat_stale(tx: Transaction, id: str, stale: Sequence[RunRow]) -> None:
    """Repeat the runs of another release, whose defaults or arithmetic may differ."""
    if study := StudyRow.find(tx, id):
        for run in stale:
            own = tx.get_one(RunRow, (run.study, run.seed, run.arm))
            runs.repeat(tx, study, own, f"Another release than {RELEASE} ran some or all of it.")
