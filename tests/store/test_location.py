"""Naming a store, and keeping its password out of sight."""

import json
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoforge
from autoforge.errors import UsageError
from autoforge.store.location import folder_of, locate
from autoforge.store.reader import read_tasks
from tests.project import kernel_that
from tests.store.postgres import PASSWORD
from tests.store.stores import RECORDS, write

TELLTALE = PASSWORD[:7]  # which quoting leaves alone


def test_a_store_is_located_by_path_folder_url_or_environment(tmp_path, monkeypatch):
    assert locate(None) == Path(".autoforge/store.db")
    assert locate(tmp_path) == locate(f"sqlite:///{tmp_path}/store.db") == tmp_path / "store.db"
    monkeypatch.setenv("AUTOFORGE_STORE", "postgres://me@localhost:5/db?sslmode=require")
    assert str(locate(None)) == "postgresql://me@localhost:5/db?sslmode=require"
    assert folder_of(locate(None)) == Path(".autoforge").absolute()


@given(st.text(min_size=1))
def test_any_password_reaches_the_driver_and_nothing_else(password):
    for form in ("postgresql+psycopg://me:{}@localhost/db", "postgresql://me@localhost/db?password={}"):
        database = locate(form.format(quote(password, safe="")))
        assert dict(database.secrets) == {"password": password}
        assert repr(database) == repr(locate("postgresql://me@localhost/db"))


@pytest.mark.parametrize(
    "given",
    [
        "mysql://me:hunter2@localhost/db",
        "postgresql://me:x@hunter2@localhost/db",
        "postgresql://me:x/hunter2@localhost/db",
        "postgresql://me:x?hunter2@localhost/db",
        "postgresql://localhost/db?password=x&hunter2",
        "host=localhost password=hunter2",
        Path("postgresql://me:hunter2@localhost/db"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(given):
    with pytest.raises(UsageError, match="postgresql://") as error:
        locate(given)
    assert TELLTALE not in str(error.value) + repr(autoforge.Options(store=given))


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"\[postgres\]"):
        read_tasks(locate("postgresql://127.0.0.1/db"))


def test_mistakes_are_explained_without_the_password(project, server):
    url = server.url("absent")
    for words, cause in [
        (["show", "--store", url], 'database "absent" does not exist'),
        (["optimize", ".", "--store", server.url("postgres", user="stranger")], "authentication failed"),
        (["merge", f"{url}?colour=red"], "colour"),
        (["show", url], "absent"),
        (["doctor", url], "unexpected extra argument"),
    ]:
        done = project.run(*words, "--json")
        assert (done.returncode, cause in json.loads(done.stdout)["error"]) == (2, True), done.stderr
        assert TELLTALE not in done.stdout + done.stderr


def test_a_report_of_a_server_lacks_the_password(tmp_path, server):
    write(locate(url := server.new_store()), RECORDS)
    assert autoforge.report(out=tmp_path / "report.html", store=url).tasks == ["rms_norm"]
    assert TELLTALE not in (tmp_path / "report.html").read_text()


def test_a_remedy_names_the_store_without_the_password(project, server):
    done = project.run("export", ".", "--name", "ours", "--out", "dist", "--store", url := server.new_store())
    assert f"--store '{locate(url)}'" in done.stdout + done.stderr
    assert TELLTALE not in done.stdout + done.stderr


def test_a_run_on_a_server_shows_its_password_to_nobody(project, server):
    url, seen = server.new_store(), project.folder / "seen"
    spy = f"import os\nwith open({str(seen)!r}, 'a') as file:\n    print(dict(os.environ), file=file)"
    project.write("kernel.py", kernel_that(spy))
    environ = {"AUTOFORGE_STORE": url, "PGPASSWORD": PASSWORD, "COLUMNS": "500"}
    for words in (["check", ".", "kernel.py", "--trusted"], ["show", "."], ["show", "--json"], ["doctor"]):
        done = project.run(*words, "--store", url, environ=environ)
        assert (done.returncode, str(locate(url)) in done.stdout) == (0, True), done.stdout + done.stderr
        assert TELLTALE not in done.stdout + done.stderr
    assert ("PATH" in seen.read_text(), TELLTALE in seen.read_text()) == (True, False)
    assert project.json("show", ".", environ=environ)["kernels"][0]["ok"]
    assert not project.store.parent.exists()
