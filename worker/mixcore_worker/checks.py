"""`python -m mixcore_worker.checks NAME` prints, as JSON, what a worker would find here.

`mixcore doctor` runs it, since the library imports neither the worker nor its broker.
"""

import json
import sys

from mixcore.runtime.settings import load_settings

if sys.argv[1] == "gpus":
    from mixcore_worker.entry_points import find_gpus

    gpus, trouble = find_gpus()
    print(json.dumps([[gpu.name for gpu in gpus], trouble]))
else:
    from celery import Celery

    Celery(config_source=load_settings().celery()).connection().ensure_connection(max_retries=0)
    print("null")
