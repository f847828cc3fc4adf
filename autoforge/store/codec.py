"""Records as JSON, and back."""

import functools
import json
from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import TypeAdapter

from autoforge.records import Climb, Counters, Race, Record, Trial

T = TypeVar("T")
_KINDS: dict[str, type[Record]] = {"climb": Climb, "trial": Trial, "race": Race, "counters": Counters}


def encode(record: Any) -> str:
    return json.dumps(asdict(record), separators=(",", ":"))


def decode(kind: type[T], text: str) -> T:
    decoded: T = _adapter(kind).validate_json(text)  # type: ignore[arg-type]
    return decoded


def decode_result(kind: str, text: str) -> Record:
    return decode(_KINDS[kind], text)


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
