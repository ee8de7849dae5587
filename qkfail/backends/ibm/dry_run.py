"""Have IBM validate and price a run's jobs on its mock of the device, which costs nothing."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from qkfail.backends.base import DryRun
from qkfail.backends.devices.jobs import JobSize
from qkfail.backends.ibm.account import Account, Bill, RefusedError, read_bill
from qkfail.backends.ibm.program import build_pubs
from qkfail.backends.ibm.quote import Quote
from qkfail.backends.ibm.sender import RATE_LIMIT_ATTEMPTS
from qkfail.backends.ibm.tracker import intervals, pause
from qkfail.errors import ServiceError

_TAG = "qkfail-dry-run"
_BILL_SECONDS = 120  # the longest wait for the usage of a job that has finished


@dataclass(frozen=True)
class Mock:
    """Runs jobs dry on an account's `backend`, with the sampler's options for each size."""

    account: Account
    backend: Any
    options: Callable[[JobSize], dict[str, Any]]

    def run(self, quotes: Sequence[Quote], deadline: float) -> DryRun:
        """Jobs of one circuit and shape differ only in their angles, so one stands for them all."""
        counts, sent = Counter[tuple[int, ...]](), {}
        for number, quote in enumerate(quotes):
            for job, plan in quote.plans():
                counts[shape := (number, *plan.draw.shape)] += 1
                if shape not in sent:
                    pubs = build_pubs(plan, quote.patches, job.size, self.backend.target, _TAG)
                    sent[shape] = self._submit(pubs, job.size)
        bills = {shape: self._bill(job_id, deadline) for shape, job_id in sent.items()}
        seconds, units = (
            None
            if any(bill[part] is None for bill in bills.values())
            else sum(counts[shape] * (bill[part] or 0) for shape, bill in bills.items())
            for part in range(2)
        )
        return DryRun(counts.total(), len(sent), seconds, units)

    def _submit(self, pubs: Any, size: JobSize) -> str:
        options = self.options(size) | {"environment": {"job_tags": ["qkfail", _TAG]}}
        submit = partial(self.account.submit, self.backend, pubs, size.shots, options, dry_run=True)
        for _ in range(RATE_LIMIT_ATTEMPTS - 1):
            try:
                return submit()
            except RefusedError as refusal:
                if refusal.status != 429:
                    raise
            pause(30)
        return submit()

    def _bill(self, job_id: str, deadline: float) -> Bill:
        job, waited = self.account.job(job_id), 0.0
        for interval in intervals():
            with self.account.guarded(f"read dry run {job_id}"):
                if (status := job.status()) in ("ERROR", "CANCELLED"):
                    reason = self.account.scrub(job.error_message() or job._reason or "cancelled")
                    raise ServiceError(f"IBM's dry run {job_id} failed ({reason}). It cost nothing")
                if status == "DONE" and (bill := read_bill(job.metrics()["usage"])):
                    return bill
            if (waited := waited + interval * (status == "DONE")) > _BILL_SECONDS:
                break
            if time.monotonic() >= deadline:
                raise ServiceError(
                    f"dry run {job_id} has not finished, and cannot be collected later",
                    "run it again with a longer {argument}",
                    "wait",
                )
            pause(interval)
        return Bill(None, None)
