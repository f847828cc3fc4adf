"""The cards of a Dask cluster: each worker with a GPU resource is one. Each job is a Dask task."""

import contextlib
import logging
import time
import uuid
from collections.abc import Callable, Collection
from typing import Any

import distributed
from distributed.comm.core import CommClosedError

from autoforge.errors import HarnessError, MachineError, UsageError
from autoforge.fleet.outpost import Opener, Outpost
from autoforge.fleet.parcel import Parcel
from autoforge.fleet.station import LocalStation, News, Report, Station
from autoforge.jobs import HarnessOptions, Job
from autoforge.sources import package_version
from autoforge.task.model import Task

RESOURCE = "GPU"
SHARE = 2.0**-10  # of a card, for each job. They compile side by side, and the judge takes them to the card in turn
CONNECT_SECONDS, SILENT_SECONDS, CLOSE_SECONDS = 10.0, 30.0, 3.0


class Cluster:
    may_grow = True

    def __init__(self, task: Task, options: HarnessOptions, address: str, opener: Opener = LocalStation) -> None:
        """TLS is set up by Dask's own configuration."""
        self._order = Parcel.of(task), options, package_version("autoforge"), opener
        self._address, self._heartbeats = address, dict[str, tuple[float, float]]()
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # a lost worker gets a note, and no traceback
        try:
            self._client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = error.__cause__ or error
            raise UsageError(f"no Dask scheduler answers at {address}: {cause}") from None

    def cards(self) -> Collection[str]:
        """Dask waits minutes before it drops a worker that has hung. Heartbeats are timed here, by our own clock."""
        try:
            workers = self._client.sync(self._client.scheduler.identity, n_workers=-1, callback_timeout=SILENT_SECONDS)
        except (OSError, AttributeError, CommClosedError) as error:
            raise HarnessError(f"the Dask scheduler at {self._address} has gone: {error!r}") from None
        now, before = time.monotonic(), self._heartbeats
        self._heartbeats = {
            name: before[name] if before.get(name, [None])[0] == worker["last_seen"] else (worker["last_seen"], now)
            for name, worker in workers["workers"].items()
            if worker["resources"].get(RESOURCE)
        }
        return [name for name, (_, changed) in self._heartbeats.items() if now - changed < SILENT_SECONDS]

    def open(self, card: str, report: Report) -> Station:
        return _RemoteStation(self._client, card, self._order, report)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close(timeout=CLOSE_SECONDS)


class _RemoteStation:
    def __init__(self, client: Any, worker: str, order: tuple[Any, ...], report: Report) -> None:
        self._client, self._worker, self._report = client, worker, report
        self._futures: set[Any] = set()
        self._outpost = self._task(Outpost, *order)
        self._follow(self._task(Outpost.ready, self._outpost), lambda ready: [ready])

    def submit(self, number: int, job: Job) -> None:
        self._follow(self._task(Outpost.perform, self._outpost, number, job, resources={RESOURCE: SHARE}), list)

    def cancel(self, number: int) -> None:
        self._follow(self._task(Outpost.cancel, self._outpost, number), lambda _: [])

    def close(self) -> None:
        with contextlib.suppress(Exception):  # the worker or the scheduler may be gone
            distributed.fire_and_forget(self._task(Outpost.end, self._outpost))
            self._client.cancel(list(self._futures))
        self._outpost = None

    def _task(self, function: Callable[..., Any], *arguments: Any, **manner: Any) -> Any:
        key = f"autoforge-{function.__name__.lower()}-{uuid.uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=[self._worker], **manner)

    def _follow(self, future: Any, news_of: Callable[[Any], list[News]]) -> None:
        """On the client's own event loop, so that waiting for one worker holds up no other."""

        async def follow() -> None:
            try:
                news = news_of(await self._client.gather(future, asynchronous=True))
            except (UsageError, HarnessError) as error:
                news = [error]
            except BaseException as error:
                news = [MachineError(f"Dask reports {type(error).__name__}: {error}")]
            self._futures.discard(future)
            for each in news:
                self._report(each)

        self._futures.add(future)
        self._client.loop.add_callback(follow)
