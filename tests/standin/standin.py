"""The object that tests hold: it starts the server, points clients at it and scripts trouble."""

import contextlib
import json
import os
import re
import threading
import time
from collections import namedtuple
from dataclasses import dataclass

from qiskit_ibm_runtime import QiskitRuntimeService

from . import guard, routes
from .faults import Countdown
from .hidden import HiddenErrors
from .isolation import account_file, is_private
from .jobs import Queue
from .routes import HttpError
from .transport import RUNTIME_ROOT, Server, encode

CHANNEL = "ibm_quantum_platform"
Seen = namedtuple("Seen", "method path")
Hook = namedtuple("Hook", "method pattern callback when countdown drop")


@dataclass(eq=False)
class StandIn(Queue):
    """IBM's service on loopback. Every setting is also an attribute that a test may change."""

    instance: str = "crn:v1:bluemix:public:quantum-computing:us-east:a/standin:open::"
    instance_name: str = "standin-open"
    units_per_second: float = 0.5
    time_fields: bool = True  # IBM will drop the usage figures in seconds
    closed_batch_status: int = 400
    overcount: int = 0  # jobs that a search counts but does not list

    def __post_init__(self):
        super().__post_init__()
        self.requests, self.access_tokens = [], {}
        self.cpu_seconds = 0.0
        self._hooks, self._crashes = [], []
        self._lock = threading.RLock()

    def __enter__(self):
        guard.install()
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(Server(self._answer))
            root = f"http://127.0.0.1:{server.server_port}"
            self.url = root + RUNTIME_ROOT
            self._addresses = {
                "IAM_URL": root,
                "GLOBAL_SEARCH_URL": root,
                "GLOBAL_CATALOG_URL": f"{root}/catalog",
                "NO_PROXY": "*",
                "no_proxy": "*",
                "USAGE_DATA_OPT_OUT": "True",  # or the client inspects the stack at every request
            }
            for name in self._addresses:
                stack.callback(_put_back, name, os.environ.get(name))
            os.environ.update(self._addresses)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()
        if self._crashes:
            raise RuntimeError("the stand-in or one of its hooks crashed") from self._crashes[0]

    def service(self, **changes):
        """A real client, logged in here. `changes` replace arguments such as `token`."""
        os.environ.update(self._addresses)
        return QiskitRuntimeService(**self._account() | changes)

    @property
    def variables(self):
        """The variables with which a plain `QiskitRuntimeService()` logs in here."""
        account = {f"QISKIT_IBM_{key.upper()}": value for key, value in self._account().items()}
        return self._addresses | account

    @property
    def environment(self):
        """A whole environment for a subprocess, guard and `variables` included."""
        return {k: v for k, v in os.environ.items() if not is_private(k)} | self.variables

    def save_account(self, home, **changes):
        """Save an account under `home`, and give an environment that relies on it alone."""
        account = {k: v for k, v in (self._account() | changes).items() if v is not None}
        path = account_file(home)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:  # Never over someone's own account.
            json.dump({"default-ibm-quantum-platform": account}, file)
        kept = {k: v for k, v in self.environment.items() if not k.startswith("QISKIT_IBM_")}
        return kept | {"HOME": str(home), "USERPROFILE": str(home)}

    def hide_errors(self, seed, **sizes):
        """Run later jobs on the chip of this seed, whose calibration does not show all its errors.

        `sizes` are the fields of `HiddenErrors`: cz=0.01, phase=0.06, zz=0.01, z_share=0 and
        readout=1. The calibrated gate errors become local too. `hidden = None` undoes it.
        """
        self.hidden = HiddenErrors(seed, **sizes)

    def inject(self, name, times=1, skip=0, **options):
        """Let `skip` occasions pass, then strike the next `times` with one of `FAULTS`."""
        with self._lock:
            self.script.add(name, times, skip, **options)

    @property
    def fired(self):
        return self.script.fired

    def on(self, method, path_pattern, callback, when="before", times=1, skip=0, drop=False):
        """Call `callback()` before a request takes effect, or after but ahead of the reply.

        The pattern must match the whole path. With `drop`, the request goes no further.
        """
        if when not in ("before", "after"):
            raise ValueError(f"when must be 'before' or 'after', not {when!r}")
        pattern, countdown = re.compile(path_pattern), Countdown(times, skip)
        self._hooks.append(Hook(method, pattern, callback, when, countdown, drop))

    def hold(self):
        """Keep every job queued until it is released."""
        self.holding = True

    def release(self, *jobs):
        """Run these jobs in this order; given none, run all and stop holding."""
        with self._lock:
            if not jobs:
                self.holding = False
            for job in jobs or self.queued:
                job.schedule = None
                self.start(job)

    def cancel(self, *jobs):
        """Cancel these queued jobs, or all, as their owner might on the web."""
        with self._lock:
            for job in jobs or self.queued:
                if job.status == "Queued":
                    job.end("Cancelled")

    def expire_batches(self):
        with self._lock:
            for batch in self.batches.values():
                self.expire(batch)

    def heal(self):
        """Forget waiting faults and hooks, show every job whole, and run what is queued."""
        with self._lock:
            self.script.waiting.clear()
            self._hooks.clear()
            for job in self.jobs:
                job.fate = job.damage = job.bill_fault = None
                job.hidden_until = job.hidden_searches = 0
            self.release()

    def _account(self):
        return {"channel": CHANNEL, "token": self.token, "url": self.url, "instance": self.instance}

    def _answer(self, request):
        self.requests.append(Seen(request.method, request.path))
        try:
            if self._call_hooks(request, "before"):
                return None
            with self._lock:
                started = time.thread_time()
                try:
                    reply = self._dispatch(request)
                except HttpError as error:
                    reply = encode(error.status, error.body)
                self.cpu_seconds += time.thread_time() - started
            return None if self._call_hooks(request, "after") else reply
        except Exception as crash:
            self._crashes.append(crash)
            return encode(418, {"errors": [{"message": f"The stand-in crashed: {crash!r}"}]})

    def _call_hooks(self, request, when):
        """Whether one of the hooks drops the request."""
        with self._lock:
            due = [
                hook
                for hook in self._hooks
                if (hook.method, hook.when) == (request.method, when)
                and hook.pattern.fullmatch(request.path)
                and hook.countdown.fires()
            ]
        for hook in due:
            hook.callback()
        return any(hook.drop for hook in due)

    def _dispatch(self, request):
        function, names, occasion = routes.find(request)
        routes.authorise(self, request)
        self.advance()
        fault = self.script.draw(occasion)
        if fault is None:
            return encode(200, function(self, request, *names))
        if fault.name.endswith(("_after", "_repeated")):
            function(self, request, *names)
        kind = fault.name.split("_")[1]
        if kind == "dropped":
            return None
        if kind == "garbled":
            return encode(200, "<html>Please sign in to this network.</html>")
        if kind == "nameless":
            return encode(200, {"id": None, "backend": None})
        if kind == "repeated":  # by a proxy, which then loses the reply
            function(self, request, *names)
            return None
        status, message = {
            "5xx": (fault.status, "The service is unavailable."),
            "499": (499, "The client closed the request."),
            "400": (400, "The gateway could not read the reply."),
            "413": (413, "The request is too large."),
            "429": (429, "Too many requests."),
            "409": (409, "The instance is over its usage limit."),
            "echoes": (400, f"Bad request, with the header Authorization: apikey {self.token}"),
        }[kind]
        raise HttpError(status, message)


def _put_back(name, value):
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
