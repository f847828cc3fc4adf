"""Records as JSON, and back."""

import functools
import json
from dataclasses import asdict
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter

from autoforge.journal import Entry
from autoforge.records import Climb, Counters, Race, Record, Trial

T = TypeVar("T")
_KINDS: dict[str, type[Record]] = {"climb": Climb, "trial": Trial, "race": Race, "counters": Counters}
_ENTRIES: dict[str, type[Entry]] = {entry.__name__.lower(): entry for entry in get_args(Entry)}


def encode(record: Any) -> str:
    return json.dumps(asdict(record), separators=(",", ":"))


def decode(kind: type[T], text: str) -> T:
    decoded: T = _adapter(kind).validate_json(text)  # type: ignore[arg-type]
    return decoded


def decode_result(kind: str, text: str) -> Record:
    return decode(_KINDS[kind], text)


def kind_of(entry: Entry) -> str:
    return type(entry).__name__.lower()


def decode_entry(kind: str, text: str) -> Entry:
    return decode(_ENTRIES[kind], text)


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
