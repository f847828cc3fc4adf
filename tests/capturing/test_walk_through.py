"""The walk-through of docs/capture.md, run as it is written."""

import os
import re
import shlex
import subprocess
import sys

from autoforge.task.load import load_task
from tests.capturing.conftest import ENVIRON
from tests.project import ROOT


def test_the_walk_through_runs(project):
    page = (ROOT / "docs/capture.md").read_text()
    for name, content in re.findall(r"in\s`(\w+\.py)`[^`]*```python\n(.*?)```", page, re.DOTALL):
        project.write(name, content)
    said = []
    for command in re.findall(r"^autoforge (.*)$", page, re.MULTILINE):
        words = [sys.executable if word == "python" else word for word in shlex.split(command)]
        said.append(done := project.run(*words, environ=ENVIRON))
        assert done.returncode == 0, done.stdout + done.stderr
    assert "ranked by CPU time" in said[0].stdout
    assert len(load_task(project.folder / "captured/attention").seeds) == 3
    environ = os.environ | ENVIRON | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "faster.py"], cwd=project.folder, env=environ, capture_output=True, text=True, timeout=600
    )
    assert done.stdout == re.findall(r"```text\n(.*?)```", page, re.DOTALL)[0], done.stderr
