"""Puts files in place, and never over one that an export didn't write or that has been edited since."""

import base64
import contextlib
import hashlib
import json
import os
import uuid
from pathlib import Path, PurePosixPath

from autoforge.errors import UsageError

Files = dict[str, bytes]
MANIFEST = ".exported.json"


def sha256(content: bytes, url_safe: bool = True) -> str:
    hashed = hashlib.sha256(content).digest()
    return base64.urlsafe_b64encode(hashed).decode().rstrip("=") if url_safe else base64.b64encode(hashed).decode()


def refusal(path: Path) -> UsageError:
    return UsageError(
        f"{path} is in the way: export didn't write it, or it was changed since. Nothing was written. "
        "Move it, or choose another --out."
    )


def replace_file(path: Path, content: bytes) -> None:
    """All at once, so that no reader sees half of it."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"{path} can't be written: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


class Folder:
    """A manifest in it has the hash of each file that was written. Other files are left as they are."""

    def __init__(self, root: Path, files: Files) -> None:
        self.root, self._files = root, files

    def require_ours(self) -> None:
        written = self._written()
        for name, content in self._files.items():
            path = self.root / name
            for parent in path.relative_to(self.root.parent).parents[:-1]:
                if os.path.lexists(place := self.root.parent / parent) and (place.is_symlink() or not place.is_dir()):
                    raise refusal(place)
            if os.path.lexists(path) and _hash_at(path) not in (sha256(content), *written.get(name, [])):
                raise refusal(path)

    def write(self) -> None:
        self.require_ours()
        written, hashes = self._written(), {name: [sha256(content)] for name, content in sorted(self._files.items())}
        # With the old hashes and the new, so that an export that is cut short can be made again.
        self._record({name: written.get(name, []) + hashes.get(name, []) for name in written | hashes})
        for name, content in self._files.items():
            replace_file(self.root / name, content)
        for name in written.keys() - hashes.keys():
            self._remove(name, written[name])
        self._record(hashes)

    def _remove(self, name: str, hashes: list[str]) -> None:
        path = self.root / name
        if self.root.resolve() in path.resolve().parents and _hash_at(path) in hashes:
            with contextlib.suppress(OSError):  # a folder that holds anything else stays
                path.unlink()
                for parent in PurePosixPath(name).parents[:-1]:
                    (self.root / parent).rmdir()

    def _record(self, hashes: dict[str, list[str]]) -> None:
        replace_file(self.root / MANIFEST, json.dumps({"sha256": hashes}, indent=1).encode() + b"\n")

    def _written(self) -> dict[str, list[str]]:
        if not os.path.lexists(path := self.root / MANIFEST):
            return {}
        try:
            return {name: list(hashes) for name, hashes in json.loads(path.read_bytes())["sha256"].items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise refusal(path) from None


def _hash_at(path: Path) -> str | None:
    try:
        return None if path.is_symlink() else sha256(path.read_bytes())
    except OSError:
        return None
