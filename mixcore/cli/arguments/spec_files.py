"""Reads a spec from YAML or JSON."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mixcore.errors import InvalidInput

_KEPT_TAGS = ("null", "merge")


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """A YAML loader that leaves values as text, for each field to convert.

    YAML's own guesses make text of `1e-3`, false of `no`, 8 of `010` and a date of a name.
    """

    yaml_implicit_resolvers = {
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(_KEPT_TAGS)]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: str | None) -> Any:
        node = super().compose_mapping_node(anchor)
        _refuse_repeats(key.value for key, _ in node.value if isinstance(key.value, str))
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("(true|false)$"), "tf")


def read_spec(file: Path) -> dict[str, Any]:
    """The fields in a YAML or JSON file. `-` is standard input."""
    data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    is_json = file.suffix.lower() == ".json"
    try:
        spec = json.loads(data, object_pairs_hook=_object) if is_json else yaml.load(data, _Loader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        reason = str(error).replace('"<byte string>", ', "")
        raise InvalidInput(
            f"{file} is not valid {'JSON' if is_json else 'YAML'}: {reason}"
        ) from None
    if not isinstance(spec, dict):
        raise InvalidInput(f"{file} must hold fields and their values, such as `epochs: 10`.")
    return spec


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _refuse_repeats(name for name, _ in pairs)
    return dict(pairs)


def _refuse_repeats(names: Iterable[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"{name!r} is given {times} times. Keep one.")
