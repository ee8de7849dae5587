"""Running tasks on every core, each at most once, however often a study is interrupted."""

import hashlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import psutil
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits

from qkfail.checks import whole_number
from qkfail.errors import QkfailError
from qkfail.experiments.cluster import has_cluster, remotely
from qkfail.files import write_atomically
from qkfail.memory import available_memory, require_memory
from qkfail.settings import Section

FORMAT = 1
_VERSION = metadata.version("qkfail")
_WORKER_BYTES = 250_000_000  # an interpreter with its libraries

OnProgress = Callable[[str, int, int], None]  # stage, tasks done, tasks in all


@dataclass(frozen=True)
class Task:
    """A call whose result, a JSON value, depends on nothing but its arguments."""

    title: str  # for error messages
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    cost: float = 1.0  # in any unit; the costliest starts first

    @cached_property
    def key(self) -> str:
        content = [FORMAT, _VERSION, self.function.__name__, self.arguments]
        return hashlib.sha256(json.dumps(content, default=_content).encode()).hexdigest()[:32]


def _content(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, Section) or (is_dataclass(value) and not hasattr(value, "identity")):
        return [type(value).__name__, vars(value)]
    # Imported only now, so that finite-element tasks never wait for Qiskit.
    from qiskit import QuantumCircuit, qasm3

    from qkfail.backends import Backend
    from qkfail.circuits import Embedding

    if isinstance(value, Backend):
        return value.identity
    if isinstance(value, QuantumCircuit):
        return qasm3.dumps(value)
    if isinstance(value, Embedding):  # the angles in use, whether they were given or drawn
        return [type(value).__name__, value.get_params() | {"theta": value.theta}]
    return [type(value).__name__, value.get_params(deep=False)]


def count_workers(jobs: int | None, task_bytes: int, job: str) -> int:
    """`jobs` (default: every usable core), or as many as memory allows. Refuses if none fits."""
    wanted = joblib.cpu_count() if jobs is None else whole_number(jobs, "jobs")
    require_memory(task_bytes, job, "use fewer rows or narrower circuits")
    return max(min(wanted, available_memory() // (task_bytes + _WORKER_BYTES)), 1)


@dataclass(frozen=True)
class Runner:
    store: Path
    workers: int
    progress: OnProgress

    def run(self, stage: str, tasks: Sequence[Task]) -> list[Any]:
        """Each task's result, from the store where it is there. Equal tasks run once."""
        if not tasks:
            return []
        distinct = {task.key: task for task in tasks}
        missing = [task for key, task in distinct.items() if self._stored(key) is None]
        missing.sort(key=lambda task: -task.cost)
        done = count(len(distinct) - len(missing))
        self.progress(stage, next(done), len(distinct))
        self._execute(missing, lambda: self.progress(stage, next(done), len(distinct)))
        # Fresh results are read back too, so a resumed run cannot differ from an unbroken one.
        return [json.loads(self._file(task.key).read_bytes())["result"] for task in tasks]

    def _file(self, key: str) -> Path:
        return self.store / f"{key}.json"

    def _stored(self, key: str) -> Any:
        with suppress(OSError, ValueError, LookupError, TypeError):  # absent or damaged: run again
            record = json.loads(self._file(key).read_bytes())
            if record["qkfail_format"] == FORMAT and record["key"] == key:
                return record["result"]
        return None

    def _execute(self, tasks: list[Task], on_finish: Callable[[], None]) -> None:
        if has_cluster() or self.workers == 1 or not tasks:
            here = ((task, _record(task)) for task in tasks)
            for task, record in remotely(_record, tasks) if has_cluster() else here:
                write_atomically(self._file(task.key), record)
                on_finish()
            return
        calls = (joblib.delayed(_perform)(task, self._file(task.key)) for task in tasks)
        pool = joblib.parallel_config(
            "loky", inner_max_num_threads=1, initializer=_exit_with, initargs=(os.getpid(),)
        )
        with pool, _children_ignore_ctrl_c():
            finished = joblib.Parallel(
                self.workers, return_as="generator_unordered", batch_size=1, max_nbytes=None
            )(calls)
        try:
            for _ in finished:
                on_finish()
        except KeyboardInterrupt as interrupt:
            finished.throw(interrupt)  # stops the workers wherever it struck, and raises it again
        except TerminatedWorkerError:
            raise QkfailError(
                "a worker process was killed, perhaps for lack of memory: "
                "run the same command to resume, with fewer --jobs"
            ) from None


def _perform(task: Task, file: Path) -> None:
    write_atomically(file, _record(task))


def _record(task: Task) -> str:
    try:
        with threadpool_limits(1):  # more threads would change the round-off
            result = task.function(*task.arguments)
    except QkfailError as error:
        raise type(error)(f"{task.title}: {error}") from None
    record = {"qkfail_format": FORMAT, "key": task.key, "task": task.title, "result": result}
    return json.dumps(record)


def _exit_with(parent: int) -> None:
    """End this worker when its parent ends, even by a signal that leaves it no time to tidy up."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _children_ignore_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches every process. Workers started in here leave it to the parent to stop them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
