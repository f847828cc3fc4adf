import pytest

from autoforge.api.importing import write_task
from autoforge.importing.process import Probe
from autoforge.importing.request import make_request
from autoforge.task.load import load_task


@pytest.fixture(scope="session")
def probe():
    """One for all the tests, since importing torch takes longer than all that it is asked."""
    with Probe() as shared:
        yield shared


@pytest.fixture
def init(probe, tmp_path):
    """Gives the loaded task, and the notes on it."""

    def make(source, inputs="", *, example=None, workloads=None, out="task"):
        made = write_task(probe.ask(make_request(str(source), inputs.split(), example, workloads)), tmp_path / out)
        assert made.sizes_checked
        return load_task(made.path), " ".join(made.notes)

    return make
