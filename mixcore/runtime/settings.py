"""Settings, read from `MIXCORE_*` environment variables."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from mixcore.errors import InvalidInput
from mixcore.runtime.storage import Storage, atomic_write


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MIXCORE_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: Path.home() / ".mixcore")
    storage: Path = Field(default_factory=lambda given: given["home"] / "storage")
    import_roots: Annotated[list[Path], NoDecode] = [Path("data")]
    upload_limit: ByteSize = ByteSize(50 * 10**9)
    cache_limit: ByteSize = ByteSize(200 * 10**9)
    warm_predictor: bool = True

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65_535)
    url: str = Field(default_factory=lambda given: _own_url(given["host"], given["port"]))
    public_url: str | None = None
    token: SecretStr | None = None
    worker_token: SecretStr | None = None
    worker_token_file: Path = Field(default_factory=lambda given: given["home"] / "worker-token")

    broker_url: SecretStr | None = None
    broker_password_file: Path | None = None

    cpu_devices: int | None = Field(None, ge=1, le=1024)
    interface: str | None = None
    gpu_locks: Path = Field(default_factory=lambda given: given["storage"] / "gpu-locks")
    health_file: Path | None = None
    lease_seconds: float = Field(20, gt=0)
    stall_seconds: float = Field(30, gt=0)

    @field_validator("import_roots", mode="before")
    @classmethod
    def _split_roots(cls, roots: Any) -> Any:
        return [root for root in roots.split(":") if root] if isinstance(roots, str) else roots

    @field_validator("home", "storage")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @field_validator("import_roots")
    @classmethod
    def _absolute_roots(cls, roots: list[Path]) -> list[Path]:
        return [cls._absolute(root) for root in roots]

    @property
    def files(self) -> Storage:
        return Storage(self.storage)

    def users_secret(self) -> str:
        return self.token.get_secret_value() if self.token else _secret(self.home / "token")

    def workers_secret(self) -> str:
        given = self.worker_token
        return given.get_secret_value() if given else _secret(self.worker_token_file)

    def celery(self) -> dict[str, Any]:
        """Celery's configuration. Messages are sent again until claimed, so none needs keeping."""
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]  # Set for another application, it would outrank what follows.
        shared = {
            "accept_content": ["json"],
            "task_ignore_result": True,
            "task_publish_retry": False,
            "worker_enable_remote_control": False,
            "broker_connection_max_retries": None,
            "broker_connection_retry_on_startup": True,
        }
        if self.broker_url:
            url, file = self.broker_url.get_secret_value(), self.broker_password_file
            tls = urlsplit(url).scheme == "rediss"
            return shared | {
                "broker_url": url,
                "broker_use_ssl": tls and {"ssl_cert_reqs": "required"},  # kombu would accept any.
                "broker_password": _secret(file) if file else None,
                "broker_transport_options": {"socket_timeout": 5, "socket_connect_timeout": 5},
            }
        folder = self.storage / "broker"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folders = ("data_folder_in", "data_folder_out", "control_folder")
        return shared | {
            "broker_url": "filesystem://localhost",
            "broker_transport_options": {"polling_interval": 0.02}
            | dict.fromkeys(folders, str(folder)),
        }


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        why = first["msg"]
        if first["type"].startswith("byte_size"):
            why = f"{first['input']!r} is not a size. Give one such as 200GB"
        raise InvalidInput(f"MIXCORE_{str(first['loc'][0]).upper()}: {why}.") from None


def _own_url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _secret(file: Path) -> str:
    """The secret in `file`, which the first process to ask for it makes."""
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError), atomic_write(file, mode=0o600, replace=False) as out:
            out.write(secrets.token_hex(24).encode())
    return file.read_text().strip()
