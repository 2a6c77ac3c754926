"""One log format for every process."""

import logging


def start_logging(source: str) -> None:
    format = f"%(asctime)s {source} %(levelname)s %(message)s"
    logging.basicConfig(level=logging.WARNING, format=format, datefmt="%F %T", force=True)
    for package in ("mixcore", "mixcore_api", "mixcore_worker"):
        logging.getLogger(package).setLevel(logging.INFO)
