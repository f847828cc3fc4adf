import json
import os
import shutil
import subprocess
import sys
import zipfile

from tests.project import ROOT


def test_a_wheel_adds_one_name_and_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site-packages"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    shutil.rmtree(source)
    assert sorted(path.name.partition("-")[0] for path in site.iterdir()) == ["autoforge", "autoforge"]

    def run(*arguments):
        environ = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])}
        command = [sys.executable, "-m", "autoforge", *arguments, "--json"]
        return json.loads(subprocess.run(command, cwd=tmp_path, env=environ, check=True, capture_output=True).stdout)

    assert all(result["kernel"] for result in run("optimize", "rms_norm", "--budget", "1")["results"])
    assert run("show", "rms_norm")["path"].startswith(str(site))
