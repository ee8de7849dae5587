"""Sending tasks to a Dask cluster in place of this machine's cores."""

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import metadata
from itertools import islice
from typing import Any

from qkfail.errors import InputError, QkfailError

_CONNECT_SECONDS = 10
_client: ContextVar[Any] = ContextVar("client", default=None)
_one_at_a_time = threading.Lock()  # BLAS's thread limit holds for a whole process


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Inside, studies and load paths run on the Dask scheduler at `address`, unless it is None."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('a cluster needs Dask: install qkfail with its "cluster" extra') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r}: {error}") from None
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)
        client.close()


def has_cluster() -> bool:
    return _client.get() is not None


def remotely(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each item with `function(item)`, as they finish."""
    from distributed import KilledWorker, as_completed

    client, waiting, running = _client.get(), iter(items), dict[Any, Any]()
    finished, version = as_completed(loop=client.loop), _version()

    def top_up() -> None:
        # Few are queued, since an item may hold a whole matrix. Each travels inside its call:
        # data scattered ahead, as by joblib's Dask backend, are lost with their worker.
        room = 2 * max(len(client.nthreads()), 1) - len(running)
        for item in islice(waiting, max(room, 0)):
            future = client.submit(_call, version, pickle.dumps((function, item)), pure=False)
            running[future] = item
            finished.add(future)

    top_up()
    for future in finished:
        try:
            result = future.result()
        except KilledWorker:
            raise QkfailError(
                "a task ended several workers, perhaps for lack of memory: "
                "run the same command to resume, on larger ones"
            ) from None
        yield running.pop(future), result
        top_up()


def _call(version: str, call: bytes) -> Any:
    if version != _version():
        raise InputError(f"a worker has qkfail {_version()}, and this machine has {version}")
    function, item = pickle.loads(call)
    with _one_at_a_time:
        return function(item)


def _version() -> str:
    return metadata.version("qkfail")
