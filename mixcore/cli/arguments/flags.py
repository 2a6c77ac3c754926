"""A flag for each field of the spec, made from the spec itself."""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperCommand
from typer.main import get_command

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

Given = dict[str, Any]
"""The flags given, by field path, as in `augment.flip`. Values stay text for the spec to parse."""

_METAVARS = {list: "A,B", float: "NUMBER", int: "N"}


class SpecCommand(TyperCommand):
    """A command with a flag per spec field, made lazily so that other help needs no pydantic."""

    def get_params(self, ctx: Any) -> list[Any]:
        own = super().get_params(ctx)
        return [*own[:-1], *self._flags, own[-1]]  # The last is --help.

    def fields(self) -> Iterator[tuple[str, "FieldInfo"]]:
        return chain(_job_fields(), _import_fields())

    @cached_property
    def _flags(self) -> list[Any]:
        def holder() -> None: ...

        parameters = [_parameter(path, field) for path, field in self.fields()]
        holder.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        holder.__annotations__ = {it.name: it.annotation for it in parameters}
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(holder)
        return get_command(app).params


class ImportCommand(SpecCommand):
    """A command with the flags of an import."""

    def fields(self) -> Iterator[tuple[str, "FieldInfo"]]:
        return _import_fields()


def given(context: typer.Context) -> Given:
    return context.meta.setdefault(__name__, {})  # type: ignore[no-any-return]


def flag(path: str) -> str:
    return f"--{path.replace('_', '-')}"


def as_flags(spec: Given) -> Iterator[str]:
    """The words of a command line that gives `spec`."""
    for name, value in spec.items():
        if name == "augment" and isinstance(value, dict):
            yield from as_flags({f"{name}.{inner}": part for inner, part in value.items()})
        elif isinstance(value, bool):
            yield flag(name if value else f"no_{name}")
        elif isinstance(value, dict):
            yield from (flag(name), ",".join(f"{key}={part}" for key, part in value.items()))
        elif value not in (None, []):
            yield from (flag(name), ",".join(value) if isinstance(value, list) else str(value))


def _job_fields() -> Iterator[tuple[str, "FieldInfo"]]:
    from mixcore.schemas.job import JobSpec

    for name, field in JobSpec.model_fields.items():
        yield name, field
        for inner, part in getattr(field.annotation, "model_fields", {}).items():
            yield f"{name}.{inner}", part


def _import_fields() -> Iterator[tuple[str, "FieldInfo"]]:
    from mixcore.schemas.dataset import Columns, Reading

    yield from Reading.model_fields.items()
    for name, field in Columns.model_fields.items():
        yield f"columns.{name}", field


def _parameter(path: str, field: "FieldInfo") -> inspect.Parameter:
    kinds = set(_kinds(field.annotation))
    switch, name = bool in kinds, flag(path)
    choices = sorted(kind for kind in kinds if isinstance(kind, str))
    shapes = [shape for kind, shape in _METAVARS.items() if kind in kinds]
    text = " ".join((field.description or "").replace("`", "").split())
    if type(field.default) in (str, int, float):
        text += f" [default: {field.default}]"
    option = typer.Option(
        f"{name}/--no-{name[2:]}" if switch else name,
        help=text,
        metavar=None if switch else "|".join(shapes + choices) or "TEXT",
        show_default=False,
        expose_value=False,
        callback=_recorder(path, kinds),
    )
    kind = bool | None if switch else list[str] | None
    return inspect.Parameter(
        path.replace(".", "__"),
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind, option],
    )


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types and the literal values that a field allows, without looking inside containers."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (None, list, dict):
        yield origin or annotation
    else:
        for part in parts[:1] if origin is Annotated else parts:
            yield from _kinds(part)


def _recorder(path: str, kinds: set[Any]) -> Callable[..., None]:
    def keep(context: typer.Context, value: Any) -> None:
        if isinstance(value, bool):
            given(context)[path] = value
        elif value:
            items = [item.strip() for text in value for item in text.split(",")]
            if dict in kinds and all("=" in item for item in items):
                given(context)[path] = dict(item.split("=", 1) for item in items)
            else:
                given(context)[path] = items if list in kinds and len(items) > 1 else value[-1]

    return keep
