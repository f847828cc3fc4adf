"""Filling stores, and looking into them."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from autoforge.harness.targets import TARGETS
from autoforge.records import Environment
from autoforge.store.drivers import Snapshot, connect
from autoforge.store.reader import read_history
from autoforge.store.writer import Writer
from tests.project import ROOT
from tests.search.world import KERNEL, TASK, climb, race, trial, variant

H100 = Environment(TARGETS["sm90"], True, "2.11", "3.6")
RECORDS = [climb(variant()), trial(variant(), 20), trial(variant(A=2), 10), race((variant(), 20))]


def writing(store, environment=H100, task=TASK, timeout=20):
    return contextlib.closing(Writer(store, "optimize", task, environment, timeout))


def write(store, records, kernels=(KERNEL,), **setting):
    with writing(store, **setting) as writer:
        for record in records:
            writer.add(record, kernels)
    return store


def records_in(store):
    return [stored.record for stored in read_history(store, TASK.name).results]


def execute(store, *statements):
    if isinstance(store, Path):
        store.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(connect(store, 30, create=True)) as connection:
        for statement in statements:
            connection.execute(statement)
        connection.commit()


def dump(store):
    """Every row of every table, whatever the format."""
    with contextlib.closing(Snapshot(store, 30)) as snapshot:
        return {table: set(snapshot.execute(f"SELECT * FROM {table}")) for table in snapshot.tables()}


def start_python(code, *arguments):
    environ = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
