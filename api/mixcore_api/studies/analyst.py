"""Analyses each study that has changed, outside any write, and stores what it found."""

from sqlalchemy import select, update
from sqlalchemy.orm import undefer

from mixcore.records import ENDED
from mixcore_api import changes
from mixcore_api.database import Database
from mixcore_api.studies import lifecycle
from mixcore_api.tables import RunRow, StudyRow


def analyse_changed(database: Database) -> None:
    with database.read() as session:
        changed = session.scalars(select(StudyRow.id).where(StudyRow.unanalysed > 0)).all()
    errors = []
    for id in changed:
        try:
            analyse(database, id)
        except Exception as error:  # One study must not hold up the others.
            errors.append(error)
    if errors:
        raise errors[0]


def analyse(database: Database, id: str) -> None:
    from mixcore_api.studies.analysis import Analysis  # It brings numpy and scipy.

    with database.read() as session:
        seen = lifecycle.find(session, id)
        if seen is None or not seen.unanalysed:
            return
        own = select(RunRow).where(RunRow.study == seen.number).options(undefer(RunRow.evidence))
        rows = session.scalars(own.order_by(RunRow.seed)).all()
    found = Analysis(seen, rows)
    conclusion, details = found.conclusion(), found.details()
    with database.write() as tx:
        study = lifecycle.find(tx, id)
        # Whatever changed meanwhile has asked for another analysis.
        if study is None or study.unanalysed != seen.unanalysed:
            return
        study.unanalysed, study.conclusion = 0, conclusion.model_dump()
        study.findings = [finding.model_dump() for finding in found.findings]
        study.details = [detail.model_dump() for detail in details]
        tx.announce(changes.study_state(id))
        if found.over:
            tx.execute(update(RunRow).where(RunRow.study == study.number).values(evidence=None))
            if study.state not in ENDED:
                lifecycle.end(tx, study, "failed" if found.error else "succeeded", found.error)
