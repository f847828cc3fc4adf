import shlex
import sys
import threading
import time

import psutil

from autoforge.agents.backends import open_backend
from autoforge.agents.backends.base import Transcript
from autoforge.journal import Brief, Request
from tests.project import ROOT

REQUEST = Request("1", "command", Brief("draft"), "the task", "½ " * 100_000)


def python(code, *arguments):
    return open_backend("command/" + shlex.join([sys.executable, "-X", "utf8", "-c", code, *arguments]))


def call(backend):
    backend.complete(REQUEST, 1000, transcript := Transcript())
    return transcript


def test_the_prompt_goes_in_and_the_reply_comes_out():
    transcript = call(python("import sys; print(sys.stdin.read(), end=''); print('noise', file=sys.stderr)"))
    assert (transcript.ending, transcript.text) == ("complete", REQUEST.text)


def test_no_shell_reads_the_command():
    assert call(open_backend("command/echo $HOME; `id` > *")).text == "$HOME; `id` > *\n"


def test_arguments_stay_out_of_its_name():
    assert "secret" not in python("", "--key=secret").name


def test_a_failure_has_its_status_and_last_words():
    transcript = call(python("import sys; sys.exit('not logged in')"))
    assert (transcript.ending, transcript.detail) == ("failed", "it exited with status 1: not logged in")


def test_endless_output_is_cut():
    assert call(open_backend("command/yes")).ending == "truncated"


def test_a_command_and_its_children_end_with_the_run(tmp_path):
    code = "import subprocess, sys; child = subprocess.Popen(['sleep', '60']); print(child.pid, flush=True)\n"
    backend, transcript = python(code + "open(sys.argv[1], 'w'); child.wait()", str(tmp_path / "up")), Transcript()
    (thread := threading.Thread(target=backend.complete, args=[REQUEST, 1000, transcript])).start()
    while thread.is_alive() and not (tmp_path / "up").exists():
        thread.join(0.01)
    (child,) = (each for each in psutil.Process().children(recursive=True) if each.name() == "sleep")
    transcript.stop.set()
    thread.join()
    assert (transcript.ending, int(transcript.text)) == ("failed", child.pid)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs([child], 2)[1])


def test_a_command_ends_when_its_caller_is_killed():
    code = (
        "from autoforge.agents.backends.base import Transcript\n"
        "from tests.agents.test_command import REQUEST, open_backend\n"
        "open_backend('command/sleep 600').complete(REQUEST, 1000, Transcript())"
    )
    with psutil.Popen([sys.executable, "-c", code], cwd=ROOT) as caller:
        while caller.poll() is None and len(children := caller.children()) < 2:
            time.sleep(0.01)
        names = [child.name() for child in children]
        caller.kill()
    assert "sleep" in names
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, 3)[1])
