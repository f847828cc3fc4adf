"""A folder is updated in place, and nothing that a person wrote is lost."""

import zipfile

import pytest

from autoforge.errors import UsageError
from autoforge.export import wheels
from autoforge.export.writing import MANIFEST, Folder

FIRST = {"__init__.py": b"one", "old/kernel.py": b"old", "old/edited.py": b"old"}


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def test_a_new_export_replaces_and_removes_only_its_own_files(tmp_path):
    Folder(tmp_path, FIRST).write()
    (tmp_path / "notes.txt").write_bytes(b"mine")
    (tmp_path / "old/edited.py").write_bytes(b"mine")
    Folder(tmp_path, {"__init__.py": b"two"}).write()
    assert contents(tmp_path) == {"__init__.py": b"two", "notes.txt": b"mine", "old/edited.py": b"mine"}


@pytest.mark.parametrize("name", ["old/edited.py", "new.py", MANIFEST, "more"])
def test_a_file_in_the_way_stops_everything(tmp_path, name):
    Folder(tmp_path, FIRST).write()
    (tmp_path / name).write_bytes(b"mine")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=f"{name} is in the way"):
        Folder(tmp_path, dict.fromkeys([*FIRST, "new.py", "more/new.py"], b"two")).write()
    assert contents(tmp_path) == before


def test_nothing_is_written_through_a_link(tmp_path):
    (tmp_path / "package").mkdir()
    (outside := tmp_path / "outside").mkdir()
    (tmp_path / "package/old").symlink_to(outside)
    with pytest.raises(UsageError, match="is in the way"):
        Folder(tmp_path / "package", FIRST).write()
    assert not contents(outside)


def test_a_wheel_of_ours_that_was_repacked_is_no_longer_ours(tmp_path):
    path = tmp_path / wheels.file_name("Fast__Ops", "1.0")
    assert path.name == "fast_ops-1.0-py3-none-any.whl"
    path.write_bytes(wheels.pack("Fast__Ops", "1.0", {"README.md": b"text"}, []))
    wheels.require_ours(path)
    with zipfile.ZipFile(path, "a") as wheel:
        wheel.writestr("Fast__Ops/patch.py", "mine")
    with pytest.raises(UsageError, match="is in the way"):
        wheels.require_ours(path)
