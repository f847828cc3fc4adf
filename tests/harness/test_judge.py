import pytest

from autoforge.errors import UsageError
from autoforge.harness import sandbox
from autoforge.harness.judge import Judge
from autoforge.jobs import HarnessOptions
from autoforge.task.load import load_task


def test_a_host_with_no_sandbox_is_reported_or_refused(project, tmp_path, monkeypatch):
    def ready(**options):
        return Judge(None, load_task(project.task), HarnessOptions(tmp_path, "sm80", **options), tmp_path).ready()

    monkeypatch.setattr(sandbox, "_landlock_version", lambda: 0)
    assert "no Landlock" in ready().notes[0]
    with pytest.raises(UsageError, match="--require-sandbox: files are not confined"):
        ready(require_sandbox=True)
