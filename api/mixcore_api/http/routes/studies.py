"""Starting, reading and ending studies, and their reports."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, Response
from fastapi.openapi.models import Example
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from mixcore.schemas.responses import ENDED, Page
from mixcore.schemas.study import Study, StudyPlan, StudyReport, StudySpec
from mixcore_api.db import notifier
from mixcore_api.db.tables import StudyRow
from mixcore_api.http.routes.parameters import Api, IdPrefix, Paging, Wait
from mixcore_api.studies import analysis_loop, lifecycle, reports, views

router = APIRouter(prefix="/v1/studies", tags=["studies"])

EXAMPLES = {
    "digits": Example(summary="Does mixing help this dataset?", value={"dataset": "digits"}),
    "arms": Example(
        summary="mixup against dropout, under label noise",
        value={
            "base": {"dataset": "digits", "label_noise": 0.4},
            "arms": [{"mix_method": "mixup", "alpha": 4}, {"dropout": 0.3}],
            "seeds": 5,
        },
    ),
    "grid": Example(
        summary="Two methods at two strengths",
        value={"dataset": "digits", "grid": {"mix_method": ["mixup", "cutmix"], "alpha": [0.2, 1]}},
    ),
}
INERT = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}

StudyBody = Annotated[StudySpec, Body(openapi_examples=EXAMPLES)]


class CsvResponse(Response):
    media_type = "text/csv"


class SvgResponse(Response):
    media_type = "image/svg+xml"


def _report(api: Api, id: str) -> StudyReport:
    with api.database.read() as session:
        return views.report(session, api.registry, lifecycle.get(session, id))


StoredReport = Annotated[StudyReport, Depends(_report)]


@router.post("", status_code=201)
def submit_study(
    api: Api,
    spec: StudyBody,
    response: Response,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Study:
    """Queue every arm for every seed. The same `Idempotency-Key` and spec give the same study."""
    with api.database.write() as tx:
        study = lifecycle.submit(tx, api.registry, spec, idempotency_key)
        view = views.view(tx, api.registry, study)
    response.headers["Location"] = f"{router.prefix}/{view.id}"
    return view


@router.post("/estimate")
def estimate_study(api: Api, spec: StudyBody) -> StudyPlan:
    """The arms and the cost of a study. Nothing is started."""
    with api.database.read() as session:
        return views.preview(session, api.registry, spec)


@router.get("")
def list_studies(api: Api, window: Paging, id_prefix: IdPrefix = "") -> Page[Study]:
    """Newest first."""
    with api.database.read() as session:
        matching = select(StudyRow).where(StudyRow.id_starts(id_prefix))
        rows, cursor = window.read(session, matching, StudyRow.number)
        return Page(items=[views.view(session, api.registry, row) for row in rows], next=cursor)


@router.get("/{id}")
async def get_study(api: Api, id: str, wait: Wait) -> Study:
    """With `wait`, the answer comes as soon as the study ends."""
    return await wait.until(
        notifier.study_state(id), lambda: _read(api, id), lambda study: study.state in ENDED
    )


@router.post("/{id}/cancel")
def cancel_study(api: Api, id: str) -> Study:
    """Stop the jobs that no other study needs, and judge the seeds that have finished."""
    with api.database.write() as tx:
        lifecycle.cancel(tx, lifecycle.get(tx, id))
    analysis_loop.analyse(api.database, id)
    return _read(api, id)


@router.delete("/{id}", status_code=204)
def delete_study(api: Api, id: str) -> None:
    """Delete the study, and the jobs made for it that nothing else needs."""
    api.old_jobs.record_lineage()
    with api.database.write() as tx:
        lifecycle.delete(tx, lifecycle.get(tx, id))
    api.model_of.cache_clear()


@router.get("/{id}/report")
@router.get("/{id}/report.json", include_in_schema=False)
def get_study_report(report: StoredReport) -> StudyReport:
    """The study, with each arm's curves and classes."""
    return report


@router.get("/{id}/report.csv", response_class=CsvResponse)
def get_study_csv(report: StoredReport) -> Response:
    """A row for each arm."""
    saved_as = {"Content-Disposition": f'attachment; filename="study-{report.id}.csv"'}
    return CsvResponse(reports.table(report), headers=saved_as)


@router.get("/{id}/report.html", response_class=HTMLResponse)
def get_study_page(report: StoredReport) -> Response:
    """One page that needs no script and no other file."""
    return HTMLResponse(reports.page(report), headers=INERT)


@router.get("/{id}/forest.svg", response_class=SvgResponse)
def get_study_forest(report: StoredReport) -> Response:
    """Each arm's difference from its control, with its interval."""
    return SvgResponse(reports.forest(report), headers=INERT)


def _read(api: Api, id: str) -> Study:
    with api.database.read() as session:
        return views.view(session, api.registry, lifecycle.get(session, id))
