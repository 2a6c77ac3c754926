"""The parts of a running API, and the threads that work behind its requests."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from pathlib import Path

from mixcore.runtime.settings import Settings
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.datasets import lifecycle as datasets
from mixcore_api.db import notifier
from mixcore_api.db.database import Database
from mixcore_api.jobs import lifecycle as jobs
from mixcore_api.jobs.evaluations import Evaluations
from mixcore_api.jobs.inference_process import InferenceProcess
from mixcore_api.jobs.lineage import OldJobs
from mixcore_api.scheduler.dispatcher import dispatch
from mixcore_api.scheduler.publisher import RESEND_SECONDS, Publisher
from mixcore_api.storage import caches, ownership
from mixcore_api.storage.sweeper import SWEEP_SECONDS, Sweeper
from mixcore_api.studies.analysis_loop import analyse_changed

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings) -> None:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.settings = settings
        self._storage_lock = ownership.claim(settings)
        self.scratch = settings.home / "scratch"
        """For the files of predictions. The system's temporary folder may be in memory."""
        self.users_secret = settings.users_secret()
        self.workers_secret = settings.workers_secret()
        self.notifier = notifier.Notifier()
        self.registry = WorkerRegistry(settings.lease_seconds)
        self.database = Database(settings.home / "mixcore.db", settings.files, self.notifier)
        self.database.migrate()
        self.old_jobs = OldJobs(self.database)
        self.publisher = Publisher(self.database, self.registry, settings.celery())
        self.predictor = InferenceProcess("predictor", call_seconds=300)
        # An export holds the GIL for seconds, so it has a process of its own.
        self.exporter = InferenceProcess("exporter", call_seconds=900, idle_seconds=60)
        self.evaluations = Evaluations(settings.files, self.notifier)
        self.model_of = lru_cache(1024)(self._model_of)
        """A finished job's model stays where it is until the job is deleted, which clears this."""
        self.sweeper = Sweeper(self.database)
        self.sweeper.recover()

    @contextmanager
    def running(self) -> Iterator[None]:
        shutil.rmtree(self.scratch, ignore_errors=True)  # An API that was killed left requests.
        round = partial(dispatch, self.database, self.registry)
        analyse = partial(analyse_changed, self.database)
        evict = partial(caches.sweep, self.database, self.settings.cache_limit)
        with (
            self._repeating("dispatch", round, notifier.WORK, self.registry.tick_seconds),
            self._repeating("publish", self.publisher.publish, notifier.LEASES, RESEND_SECONDS / 2),
            self._repeating("analyse", analyse, notifier.STUDIES, seconds=5),
            self._repeating("evict", evict, None, caches.SWEEP_SECONDS),
            self._repeating("sweep", self.sweeper.sweep, None, SWEEP_SECONDS),
            self._repeating("share", self.sweeper.share_copies, datasets.IMPORTED, SWEEP_SECONDS),
        ):
            yield
        for process in (self.predictor, self.exporter, self.evaluations.process):
            process.close()
        self.database.engine.dispose()

    def keeping_warm(self) -> AbstractContextManager[None]:
        """Have the predictor running before it is needed, and again soon after it dies."""
        if not self.settings.warm_predictor:
            return nullcontext()
        return self._repeating("warm", self.predictor.warm, notifier.WORK, seconds=5)

    def _model_of(self, id: str) -> Path:
        with self.database.read() as session:
            return jobs.model_of(session, self.settings.files, id)

    @contextmanager
    def _repeating(
        self, name: str, work: Callable[[], object], key: str | None, seconds: float
    ) -> Iterator[None]:
        """Do `work` on a thread as soon as `key` changes, and every `seconds` regardless."""
        wake, stop = threading.Event(), threading.Event()

        def repeat() -> None:
            failing = False
            while not stop.is_set():
                try:
                    work()
                except Exception as error:
                    if not failing:
                        log.warning("Cannot %s work, and will keep trying: %r", name, error)
                    failing = True
                else:
                    if failing:
                        log.info("Can %s work again", name)
                    failing = False
                wake.wait(seconds)
                wake.clear()

        thread = threading.Thread(target=repeat, name=name, daemon=True)
        with self.notifier.listening(key, wake.set) if key else nullcontext():
            thread.start()
            try:
                yield
            finally:
                stop.set()
                wake.set()
                # One that is stuck on a frozen broker must not hold up the exit.
                thread.join(timeout=1)
