"""Records as JSON, and back. The JSON is ASCII, so it can hold what a database can't: NUL, and lone surrogates."""

import functools
import json
from dataclasses import asdict
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter

from autoforge.journal import Entry
from autoforge.records import Climb, Counters, Race, Record, Trial, Variant

T = TypeVar("T")
_KINDS: dict[str, type[Record]] = {"climb": Climb, "trial": Trial, "race": Race, "counters": Counters}
_ENTRIES: dict[str, type[Entry]] = {entry.__name__.lower(): entry for entry in get_args(Entry)}


class Undecodable(Exception):
    """A row is not what was written."""


def encode(record: Any) -> str:
    return json.dumps(asdict(record), separators=(",", ":"))


def decode(kind: type[T], text: str) -> T:
    validator = _validator(kind)  # type: ignore[arg-type]
    try:
        decoded: T = validator.validate_json(text)
    except ValueError:
        try:  # pydantic's own parser refuses a lone surrogate
            decoded = validator.validate_python(json.loads(text))
        except (ValueError, TypeError):
            raise Undecodable(f"a stored {kind.__name__} can't be decoded") from None
    return decoded


def decode_result(kind: str, text: str) -> Record:
    return decode(_known(_KINDS, kind), text)


class ResultDecoder:
    """For many rows. A variant's trials share one object, whose key is then worked out once."""

    def __init__(self) -> None:
        self._variants: dict[str, Variant] = {}
        self._trial = _validator(Trial).validate_json

    def __call__(self, kind: str, text: str) -> Record:
        if kind != "trial":
            return decode_result(kind, text)
        try:
            trial: Trial = self._trial(text)
        except ValueError:
            return decode_result(kind, text)
        spelled = text.rpartition(',"verdict":')[0] or text  # as text, since 1, 1.0 and True are equal
        object.__setattr__(trial, "variant", self._variants.setdefault(spelled, trial.variant))
        return trial


def kind_of(entry: Entry) -> str:
    return type(entry).__name__.lower()


def decode_entry(kind: str, text: str) -> Entry:
    return decode(_known(_ENTRIES, kind), text)


def _known(kinds: dict[str, T], kind: str) -> T:
    if kind not in kinds:
        raise Undecodable(f"it holds a record of the unknown kind {kind!r}")
    return kinds[kind]


@functools.cache
def _validator(kind: type) -> Any:
    return TypeAdapter(kind).validator
