"""Evaluations of jobs' models on other datasets, one at a time, in a process of their own.

One that has succeeded is a file in its job's folder, and goes with the job. The others are only in
memory, so a restart of the API forgets them.
"""

import asyncio
import logging
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from mixcore.errors import MixcoreError
from mixcore.runtime.storage import Storage, write_file
from mixcore.schemas.new_data import EvaluationResult, EvaluationSpec, JobEvaluation
from mixcore_api import limits
from mixcore_api.db import notifier
from mixcore_api.db.tables import now
from mixcore_api.errors import Busy, NotFound
from mixcore_api.jobs.inference_process import InferenceProcess

log = logging.getLogger(__name__)

TURN_LIMIT_SECONDS = 3600
"""The last turn computes the scores, which for 100,000 images with boxes takes many minutes."""


class Evaluations:
    def __init__(self, files: Storage, changes: notifier.Notifier) -> None:
        self._files, self._changes = files, changes
        self.process = InferenceProcess("evaluator", TURN_LIMIT_SECONDS, idle_seconds=60)
        self._unsaved: dict[str, JobEvaluation] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    async def start(self, job: str, model: Path, dataset: Path, spec: EvaluationSpec) -> str:
        """Queue an evaluation and give its id. The same request again finds the same one."""
        id = sha256(f"{job} {spec.model_dump_json()}".encode()).hexdigest()[:16]
        known = self._unsaved.get(id)  # Read before the file, which is written before this goes.
        if (known and not known.ended) or await asyncio.to_thread(self._file(job, id).exists):
            return id
        if self._unsaved.get(id) is not known:  # Another request has started it meanwhile.
            return id
        if len(self._tasks) >= limits.EVALUATIONS:
            raise Busy(f"{limits.EVALUATIONS} evaluations are waiting already. Try again later.")
        failed = [key for key, it in self._unsaved.items() if it.ended]
        for key in failed[: -limits.EVALUATIONS]:
            del self._unsaved[key]
        evaluation = JobEvaluation(id=id, job=job, spec=spec, state="queued", created_at=now())
        self._unsaved[id] = evaluation
        self._tasks.add(task := asyncio.create_task(self._run(evaluation, model, dataset)))
        task.add_done_callback(self._tasks.discard)
        return id

    def get(self, job: str, id: str) -> JobEvaluation:
        if (found := self._unsaved.get(id)) and found.job == job:
            return found.model_copy()
        with suppress(FileNotFoundError):
            return JobEvaluation.model_validate_json(self._file(job, id).read_bytes())
        raise NotFound(
            f"Job {job} has no evaluation {id}. If the API has restarted since it began, start it "
            "again."
        )

    def summaries(self, job: str) -> list[JobEvaluation]:
        """A job's evaluations without their reports, newest first."""
        ids = {it.id for it in list(self._unsaved.values()) if it.job == job}
        ids |= {file.stem for file in self._folder(job).glob("[!.]*.json")}
        found = []
        for id in ids:
            with suppress(NotFound):  # It was deleted just now.
                found.append(evaluation := self.get(job, id))
                if evaluation.result:
                    evaluation.result = evaluation.result.model_copy(update={"report": None})
        return sorted(found, key=lambda it: it.created_at, reverse=True)

    async def delete(self, job: str, id: str) -> None:
        """Forget an evaluation. One that is running stops at the end of its turn."""
        await asyncio.to_thread(self.get, job, id)
        self._unsaved.pop(id, None)
        await asyncio.to_thread(self._file(job, id).unlink, missing_ok=True)
        self._changes.announce(notifier.evaluation_state(id))

    async def _run(self, evaluation: JobEvaluation, model: Path, dataset: Path) -> None:
        try:
            async with self._turn:
                evaluation.state = "running"
                await self._score(evaluation, model, dataset)
        except Exception as error:
            evaluation.error = _explain(evaluation, error)
            evaluation.state, evaluation.progress = "failed", None
        self._changes.announce(notifier.evaluation_state(evaluation.id))

    async def _score(self, evaluation: JobEvaluation, model: Path, dataset: Path) -> None:
        answer = None
        while self._unsaved.get(evaluation.id) is evaluation:
            if isinstance(answer, EvaluationResult):
                end = {"state": "succeeded", "progress": None, "result": answer}
                await asyncio.to_thread(self._save, evaluation.model_copy(update=end))
                self._unsaved.pop(evaluation.id, None)
            else:
                evaluation.progress, first = answer, answer is None
                answer = await self.process.call("evaluate", model, dataset, evaluation.spec, first)

    def _save(self, evaluation: JobEvaluation) -> None:
        self._folder(evaluation.job).mkdir(exist_ok=True)  # It fails if the job was deleted.
        file = self._file(evaluation.job, evaluation.id)
        write_file(file, evaluation.model_dump_json().encode())

    def _folder(self, job: str) -> Path:
        return self._files.folder(job) / "evaluations"

    def _file(self, job: str, id: str) -> Path:
        return self._folder(job) / f"{id}.json"


def _explain(evaluation: JobEvaluation, error: Exception) -> str:
    if isinstance(error, MixcoreError):
        return str(error)
    if isinstance(error, FileNotFoundError):
        return "The job or the dataset was deleted during the evaluation."
    log.warning("Evaluation %s of job %s failed: %r", evaluation.id, evaluation.job, error)
    if isinstance(error, OSError):
        return f"Storage could not be used: {error.strerror}."
    return "The evaluation met a fault in mixcore. The API's log has the details."
