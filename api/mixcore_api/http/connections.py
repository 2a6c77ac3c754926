"""Keeps the API's sockets within its open files, whatever clients leave connected."""

import asyncio
import resource
import socket
import time

from uvicorn.protocols.http.h11_impl import H11Protocol

from mixcore_api import limits

ACCEPTED_AT_ONCE = 8
"""Connections accepted per turn of the event loop. Each holds a descriptor before it is counted."""
BACKLOG = 2048


class LimitedProtocol(H11Protocol):
    """At the limit, a new connection takes the place of the one that has been idle longest."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._used_at = time.monotonic()
        if len(self.connections) > limits.CONNECTIONS:
            idle = (
                it for it in self.connections if isinstance(it, LimitedProtocol) and it.is_idle()
            )
            oldest = min(idle, key=lambda it: it._used_at)
            self.connections.discard(oldest)
            oldest.transport.abort()

    def on_response_complete(self) -> None:
        self._used_at = time.monotonic()
        super().on_response_complete()

    def is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete


def drop_silent_peers(listener: socket.socket) -> None:
    """Have the kernel end a connection whose client has vanished, or has stopped reading."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux alone has it.
        milliseconds = limits.SILENCE_SECONDS * 1000
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)


def claim_descriptors() -> None:
    """Raise the limit on open files, which some systems start at 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < limits.DESCRIPTORS:
        allowed = limits.DESCRIPTORS if hard < 0 else min(hard, limits.DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
