import os

import pytest
from hypothesis import settings

from tests.project import HAS_GPU, Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--corpus-seed", type=int, default=1882346250, help="the seed of the corpus's cases")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["AUTOFORGE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("AUTOFORGE_STORE", None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my prøject")
