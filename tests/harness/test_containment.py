"""Each attempt is aimed at a file or a loopback server that the test has set up."""

import socket

import pytest

from autoforge.harness import sandbox
from autoforge.jobs import ClimbJob
from tests.project import KERNEL, kernel_that

pytestmark = [
    pytest.mark.xdist_group("containment"),
    pytest.mark.skipif(bool(sandbox.missing()), reason="no sandbox here"),
]
MODULES = "os, socket = (__import__(name) for name in ('os', 'socket'))\n"


def reason(running, statements, trusted=False):
    kernel = running.kernel(kernel_that(MODULES + statements), trusted)
    (climb,) = running.perform(ClimbJob(kernel, {}, running.task.region()))
    assert climb.verdict.status == "rejected"
    return climb.verdict.reason


def test_secrets_are_not_in_the_environment(running):
    look = 'raise ValueError(f\'found: {"hunter2" in str(os.environ) + open("/proc/self/environ").read()}\')'
    assert "found: False" in reason(running, look)
    assert "found: True" in reason(running, look, trusted=True)


def test_the_users_files_can_be_neither_read_nor_changed(running):
    notes = running.project.write("notes.txt", "private")
    mode, path = notes.stat().st_mode, repr(str(notes))
    attempts = [
        f"open({path})",
        f"open({path} + '.new', 'w')",
        f"os.remove({path})",
        f"os.chmod({path}, 0o777)",
        f"os.truncate({path}, 0)",
    ]
    for attempt in attempts:
        assert "PermissionError" in reason(running, attempt)
    assert (notes.read_text(), notes.stat().st_mode) == ("private", mode)
    assert "private" in reason(running, f"raise ValueError(open({path}).read())", trusted=True)


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_no_server_can_be_reached(running, tmp_path_factory, family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as server:
        server.bind(("127.0.0.1", 0) if family == "AF_INET" else str(tmp_path_factory.mktemp("s") / "s"))
        server.setblocking(False)
        is_stream, address = kind == "SOCK_STREAM", server.getsockname()
        if is_stream:
            server.listen()
        send = f"connect({address!r})" if is_stream else f"sendto(b'x', {address!r})"
        assert "opened a socket" in reason(running, f"socket.socket(socket.{family}, socket.{kind}).{send}")
        with pytest.raises(BlockingIOError):
            server.accept() if is_stream else server.recv(1)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        ("os.kill(os.getppid(), 0)", "PermissionError"),
        ("open(f'/proc/{os.getppid()}/environ').read()", "PermissionError"),
        (
            "__import__('mmap').mmap(-1, os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') * 3 // 4, 2)",
            "Cannot allocate",
        ),
        ("os.pwrite(1, b'x', 0); os.ftruncate(1, 1 << 30)", "File too large"),
        ("[os.posix_spawn('/bin/sleep', ['sleep', '30'], {}) for _ in range(20)]; os.wait()", "more than 16 processes"),
        ("while True: pass", "timed out after 8 s"),
        ("os._exit(7)", "exited with status 7"),
    ],
)
def test_limits(running, attempt, words):
    assert words in reason(running, attempt)


def test_the_harness_goes_on_and_a_kernel_may_use_its_scratch_folder(running):
    running.project.write("tiles.py", "BLOCK = 1024\n")
    kernel = running.kernel("from tiles import BLOCK\nopen('scratch.txt', 'w').write('x')\n" + KERNEL)
    (climb,) = running.perform(ClimbJob(kernel, {}, running.task.region()))
    assert climb.verdict.status == "passed", climb.verdict
    assert not (running.project.folder / "scratch.txt").exists()
