"""`python -m mixcore_api` serves the API, as the `MIXCORE_*` variables set it up."""

import logging
import socket
import sys
from contextlib import suppress

from mixcore.runtime.startup import uncollected

with uncollected():
    import uvicorn
    from filelock import FileLock, Timeout
    from sqlalchemy.exc import DatabaseError

    from mixcore.errors import InvalidInput, MixcoreError
    from mixcore.runtime.logs import start_logging
    from mixcore.runtime.parent_watch import watch_parent
    from mixcore.runtime.settings import Settings, load_settings
    from mixcore_api.app import create_app
    from mixcore_api.http import connections
    from mixcore_api.http.sessions import FIRST_LINK_SECONDS
    from mixcore_api.service import Service

log = logging.getLogger("mixcore_api")


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self.app = create_app(service)
        config = uvicorn.Config(
            self.app,
            http=connections.LimitedProtocol,
            backlog=connections.ACCEPTED_AT_ONCE,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=3,
        )
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio takes one number for its batch and for the queue.
            listener.listen(connections.BACKLOG)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.notifier.close()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    # asyncio sets this only on sockets of its own. Without it, each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connections.drop_silent_peers(listener)
    return listener


def serve(settings: Settings) -> None:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(settings.home / "api.lock", timeout=0):
        service = Service(settings)
        server = Server(service)
        listener = listen(settings.host, settings.port)
        log.info("The API is at %s.", settings.url)
        log.info("Get its token with `mixcore token`, or `docker compose exec api mixcore token`.")
        link = server.app.state.sessions.link(settings.url, FIRST_LINK_SECONDS)
        log.info("Open the dashboard with this link, which works once: %s", link)
        with service.keeping_warm():
            server.run([listener])


def main() -> None:
    start_logging("api")
    watch_parent()
    connections.claim_descriptors()
    # A heartbeat gives up the GIL at each query, and by default waits 5 ms for each busy thread.
    sys.setswitchinterval(0.001)
    try:
        settings = load_settings()
        with suppress(KeyboardInterrupt):
            serve(settings)
    except Timeout:
        sys.exit(f"Another API is using {settings.home}. Stop it, or set another MIXCORE_HOME.")
    except DatabaseError as error:
        sys.exit(f"Cannot open the database in {settings.home}: {error.orig}.")
    except (MixcoreError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
