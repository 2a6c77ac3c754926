"""`python -m mixcore_worker`"""

import logging
import signal
import sys

from mixcore.errors import MixcoreError
from mixcore.runtime.logs import start_logging
from mixcore.runtime.parent_watch import watch_parent
from mixcore.runtime.settings import load_settings
from mixcore_worker.forkserver import start_forkserver


def main() -> None:
    start_logging("worker")
    watch_parent()
    settings = load_settings()
    start_forkserver()  # It takes the longest, so the rest is imported meanwhile.
    from mixcore_worker.api_client import ApiClient
    from mixcore_worker.consumer import start_consumer
    from mixcore_worker.machine import inspect_machine
    from mixcore_worker.supervisor import Supervisor

    machine = inspect_machine(settings)
    supervisor = Supervisor(settings, machine)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: supervisor.leave())
    api_client = ApiClient(settings, machine, supervisor)
    start_consumer(settings, machine.info.id, api_client.claim)
    api_client.start()
    supervisor.run()
    api_client.finish()


try:
    main()
except MixcoreError as error:
    logging.error("%s", error)
    sys.exit(1)
