"""Packs a wheel. The same files give the same bytes, on any machine."""

import csv
import io
import os
import zipfile
from pathlib import Path

from packaging.utils import canonicalize_name

from autoforge.export.writing import Files, refusal, sha256

_GENERATOR = "Generator: autoforge"


def file_name(name: str, version: str) -> str:
    return f"{_stem(name, version)}-py3-none-any.whl"


def pack(name: str, version: str, package: Files, requirements: list[str]) -> bytes:
    info = f"{_stem(name, version)}.dist-info"
    headers = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        "Summary: Verified Triton kernels, with guards and PyTorch references",
        "Requires-Python: >=3.11",
        *(f"Requires-Dist: {requirement}" for requirement in requirements),
        "Description-Content-Type: text/markdown",
    ]
    files = {f"{name}/{path}": content for path, content in sorted(package.items())}
    files[f"{info}/METADATA"] = "\n".join([*headers, "", ""]).encode() + package["README.md"]
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\n{_GENERATOR}\nRoot-Is-Purelib: true\nTag: py3-none-any\n".encode()
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:  # not compressed, since builds of zlib differ in their bytes
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content)
    return packed.getvalue()


def require_ours(path: Path) -> None:
    """Raises unless the place is free, or holds a wheel of ours that no one has changed."""
    if os.path.lexists(path) and (path.is_symlink() or not _is_ours(path)):
        raise refusal(path)


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        return False
    info = f"{path.name.removesuffix('-py3-none-any.whl')}.dist-info"
    record = files.pop(f"{info}/RECORD", None)
    return _GENERATOR.encode() in files.get(f"{info}/WHEEL", b"") and record == _record(files, f"{info}/RECORD")


def _record(files: Files, own_name: str) -> bytes:
    rows = [(path, f"sha256={sha256(content)}", len(content)) for path, content in files.items()]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([*rows, (own_name, "", "")])
    return text.getvalue().encode()


def _stem(name: str, version: str) -> str:
    return f"{canonicalize_name(name).replace('-', '_')}-{version}"
