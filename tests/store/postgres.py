"""A private PostgreSQL server on loopback, in a temporary folder."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import psycopg

from autoforge.harness.processes import die_with_parent

PASSWORD = "hunter2@:/?&x"


def find_programs():
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Server:
    def __init__(self, programs, folder):
        self._programs, self._folder, self._names = programs, folder, itertools.count()
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # as whom the server refuses to run
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        flags = ["--username=team", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale", "-EUTF8"]
        subprocess.run([programs / "initdb", *flags, "data"], check=True, **self._options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._process = None

    def url(self, database, user="team"):
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}"

    def new_store(self):
        """In a schema of its own, which is far quicker to make than a database."""
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {(name := f'store{next(self._names)}')}")
        return f"{self.url('postgres')}?options=-csearch_path%3D{name}"

    def start(self):
        if self._process:
            return
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F", "-c", "shared_buffers=16MB"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *flags], stderr=log, preexec_fn=die_with_parent, **self._options
            )
        while not self._answers():
            assert self._process.poll() is None, (self._folder / "log").read_text()
            time.sleep(0.05)

    def crash(self):
        """With no checkpoint, and no word to its clients."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def _answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True
