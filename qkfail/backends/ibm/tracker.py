"""Bring the ledger up to date with the service: find, collect, bill and cancel jobs."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from qkfail.backends.ibm.account import Account
from qkfail.backends.ibm.ledger import Ledger, Record
from qkfail.backends.ibm.outcomes import dead_patches, read_result
from qkfail.backends.jobs import JobPlan
from qkfail.errors import InputError, PendingError, ServiceError

SECOND = 1.0  # every wait is a multiple of this
_LISTING_LAG = 30  # how long an accepted job may take to show in a search
_LOST_DAYS = 2
_MAX_FAILED_POLLS = 8
log = logging.getLogger(__name__)


def pause(seconds: float) -> None:
    time.sleep(seconds * SECOND)


class Tracker:
    """The jobs in a ledger, on the given service or the saved account. It never submits."""

    def __init__(self, ledger: Ledger, service: Any = None) -> None:
        self.ledger, self._service = ledger, service
        self._accounts: dict[str | None, Account] = {}

    def account(self, instance: str | None) -> Account:
        if instance not in self._accounts:
            account = Account(self._service, instance)
            self._accounts |= {instance: account, account.instance: account}
        return self._accounts[instance]

    def collect(self) -> list[Record]:
        """Store whatever has finished, without waiting. Returns every record."""
        if self.ledger.records():
            with self.ledger.sole_sender():
                self.confirm(self.ledger.records())
        if problems := self.poll(self.ledger.records()):
            raise problems[0]
        return self.ledger.records()

    def cancel(self, jobs: Collection[str] | None = None) -> list[Record]:
        """Cancel these jobs, by id or tag, or all open ones. Returns their records.

        One that has finished is collected, or given up if its result is unreadable.
        """
        with suppress(ServiceError):  # an unreadable job must not stop the others being cancelled
            self.collect()
        records = self.ledger.records()
        if unknown := set(jobs or ()) - {name for r in records for name in (r.job_id, r.tag)}:
            raise InputError(f"the ledger has no job {min(unknown)}")
        chosen = [
            r for r in records if (r.is_open if jobs is None else {r.job_id, r.tag} & {*jobs})
        ]
        for record in (r for r in chosen if r.state == "queued"):
            account = self.account(record.instance)
            with suppress(ServiceError), account.guarded("cancel"):  # it may have just finished
                account.job(str(record.job_id)).cancel()
            try:
                self._refresh(record)
            except _UnreadableError as error:
                self._finish(record, "cancelled", str(error))
        return [r for r in self.ledger.records() if r.tag in {record.tag for record in chosen}]

    def confirm(self, records: Sequence[Record]) -> None:
        """Settle whether the service has the jobs whose submission was cut off. Hold the lock."""
        for record in records:
            is_recent = time.time() - record.sent_at < _LOST_DAYS * 86_400
            if record.state == "sending":
                log.info("Checking whether job %s reached IBM", record.tag)
                # The sender may have died in mid-upload, so the lag counts from now at the latest.
                for seconds in (1, 3, 8, _LISTING_LAG - 12, 0):
                    if self._adopt(record):
                        break
                    pause(seconds)
                else:
                    self.ledger.update(record, state="lost", finished_at=time.time())
            elif record.state == "lost" and is_recent:
                self._adopt(record)

    def poll(self, records: Sequence[Record]) -> list[ServiceError]:
        """Look once at each unfinished or unbilled job. A failed look is not a failed job."""
        problems = []
        for record in records:
            try:
                self._refresh(record)
            except ServiceError as problem:
                problems += [problem] if record.is_open else []
        return problems

    def wait(self, tags: Collection[str], deadline: float) -> list[Record]:
        """Collect these jobs as they finish, and return their final records."""
        interval, failures, reported = 0.2, 0, None
        while True:
            problems = self.poll(self._with_tags(tags))
            records = self._with_tags(tags)
            if not (waiting := sum(record.state == "queued" for record in records)):
                return records
            failures = failures + 1 if len(problems) >= waiting else 0
            if failures >= _MAX_FAILED_POLLS:
                raise ServiceError(f"{problems[0]}. Run the same command again to resume")
            if time.monotonic() >= deadline:
                raise PendingError(
                    f"{waiting} of {len(records)} jobs are still at IBM: run the same command "
                    "again to collect them. `qkfail jobs` lists and cancels them"
                )
            if waiting != reported:
                log.info(
                    "Waiting for %d of %d jobs; it is safe to stop and come back",
                    waiting,
                    len(records),
                )
            pause(max(min(interval, deadline - time.monotonic()), 0))
            interval, reported = min(1.5 * interval, 30), waiting

    def _with_tags(self, tags: Collection[str]) -> list[Record]:
        return [record for record in self.ledger.records() if record.tag in tags]

    def _adopt(self, record: Record) -> bool:
        account = self.account(record.instance)
        if not (found := account.find(record.tag)):
            return False
        self.ledger.update(record, state="queued", job_id=found[0].job_id(), finished_at=None)
        for twin in found[1:]:  # a proxy on the way can repeat a request too
            with suppress(ServiceError), account.guarded("cancel"):
                twin.cancel()
        return True

    def _refresh(self, record: Record) -> None:
        if record.job_id is None or record.is_billed:
            return
        account = self.account(record.instance)
        job = account.job(record.job_id)
        if record.is_open:
            with account.guarded(f"read job {record.job_id}"):
                status, message = job.status(), account.scrub(job.error_message() or "")
            if status == "DONE":
                self._store(record, account, job)
            elif status == "ERROR":
                self._finish(record, "timed out" if job._reason_code == 1305 else "failed", message)
            elif status == "CANCELLED":
                self._finish(record, "cancelled", None)
            else:
                return
        with suppress(ServiceError), account.guarded("read a bill"):
            usage = job.metrics()["usage"]
            if usage["status"] == "complete":
                seconds, units = usage.get("qpu_charge_time_seconds"), usage.get("value")
                (latest,) = self._with_tags([record.tag])
                self.ledger.update(
                    latest, is_billed=True, billed_seconds=seconds, billed_units=units
                )

    def _store(self, record: Record, account: Account, job: Any) -> None:
        plan = JobPlan(**self.ledger.arrays(record.tag, "plan"))
        try:
            with account.guarded(f"read the result of job {record.job_id}"):
                outcomes = read_result(job.result(), plan, record.checks, record.tag)
        except ServiceError as error:
            raise _UnreadableError(
                f"{error}. It is paid for, so it is not measured again unless you give it up with "
                f"`qkfail jobs cancel {record.job_id}`"
            ) from None
        arrays = {"outcomes": outcomes, "verdict": {"dead": dead_patches(plan, outcomes)}}
        self.ledger.update(record, arrays, state="done", finished_at=time.time())

    def _finish(self, record: Record, state: str, error: str | None) -> None:
        self.ledger.update(record, state=state, finished_at=time.time(), error=error)


class _UnreadableError(ServiceError):
    """The job has finished, but its result could not be fetched or is not whole."""
