import pytest

from autoforge.errors import UsageError
from autoforge.fleet.parcel import Parcel
from autoforge.task.load import load_task


def with_data(project, name):
    project.write(name, "1 2 3")
    project.edit("task.yaml", "inputs:", f"data: {name}\ninputs:")
    return load_task(project.task)


def test_a_change_to_the_data_changes_the_task(project):
    before = with_data(project, "table.bin").key
    assert load_task(project.task).key == before
    project.write("table.bin", "1 2 4")
    assert load_task(project.task).key != before


def test_data_travels_beside_the_reference_under_the_name_of_its_link(project, tmp_path):
    task = with_data(project, "table.bin")
    (project.folder / "table.bin").unlink()
    (tmp_path / "blob").write_bytes(b"\xff\x00\r\n")
    (project.folder / "table.bin").symlink_to(tmp_path / "blob")
    there = Parcel.of(load_task(task.path)).unpack(tmp_path / "worker")
    assert there.reference.file.with_name("table.bin").read_bytes() == b"\xff\x00\r\n"


@pytest.mark.parametrize(("name", "cause"), [("deep/table.bin", "beside the reference"), ("more.py", "not a Python")])
def test_data_that_could_not_travel_is_refused(project, name, cause):
    with pytest.raises(UsageError, match=f"task.yaml:3: data: .*{cause}"):
        with_data(project, name)
