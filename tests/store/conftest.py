import os
import tempfile
from pathlib import Path

import pytest

from autoforge.store.location import locate
from tests.store.postgres import Server, find_programs


@pytest.fixture(scope="session")
def _cluster():
    if (programs := find_programs()) is None:
        give_up = pytest.fail if os.environ.get("AUTOFORGE_TEST_POSTGRES") == "required" else pytest.skip
        give_up("PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:  # pytest's own folders let no other user in
        server = Server(programs, Path(folder))
        try:
            yield server
        finally:
            server.crash()


@pytest.fixture
def server(_cluster):
    _cluster.start()
    return _cluster


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, tmp_path):
    """What a user would give to --store, for a store that holds nothing yet."""
    if request.param == "sqlite":
        return str(tmp_path / "a b?#%/store.db")
    return request.getfixturevalue("server").new_store()


@pytest.fixture
def store(address):
    return locate(address)


@pytest.fixture(autouse=True)
def aside(tmp_path, monkeypatch):
    """Where a writer puts what its store refuses."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state" / "autoforge"
