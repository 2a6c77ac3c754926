"""The Python client of the service."""

from mixcore.client.client import Client

__all__ = ["Client"]
