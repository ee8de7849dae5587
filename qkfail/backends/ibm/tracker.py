"""Bring the ledger up to date with the service: find, collect, bill and cancel jobs."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from qkfail.backends.ibm.account import Account, UnreadableError
from qkfail.backends.ibm.ledger import Ledger, Record
from qkfail.backends.ibm.outcomes import dead_patches, read_result
from qkfail.backends.jobs import JobPlan
from qkfail.errors import BudgetError, InputError, PendingError, QkfailError, ServiceError

SECOND = 1.0  # every wait is a multiple of this
_LISTING_LAG = 30  # how long an accepted job may take to show in a search
_LOST_DAYS = 2
_MAX_FAILED_POLLS = 8
_POLLS_PER_QUOTA_CHECK = 10
log = logging.getLogger(__name__)


def pause(seconds: float) -> None:
    time.sleep(seconds * SECOND)


class Tracker:
    """The jobs in a ledger, on the given service or the saved account. It never submits."""

    def __init__(self, ledger: Ledger, service: Any = None) -> None:
        self.ledger, self._service = ledger, service
        self._accounts: dict[str | None, Account] = {}
        self._jobs: dict[str, Any] = {}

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

        One that has finished is collected. An unreadable one is given up only if it is named.
        """
        records = self.ledger.records()
        if unknown := set(jobs or ()) - {name for r in records for name in (r.job_id, r.tag)}:
            raise InputError(f"the ledger has no job {min(unknown)}")
        chosen = [
            r for r in records if (r.is_open if jobs is None else {r.job_id, r.tag} & {*jobs})
        ]
        tags = {record.tag for record in chosen}
        refusals = self._stop(chosen)  # first, as the lock and the downloads can take minutes
        if unsure := {record.tag for record in chosen if record.job_id is None}:
            with self.ledger.sole_sender():
                self.confirm(self.ledger.with_tags(unsure))
            refusals |= self._stop(self.ledger.with_tags(unsure))
        for record in self.ledger.with_tags(tags):
            try:
                self._refresh(record)
            except (ServiceError, InputError) as problem:
                if isinstance(problem, UnreadableError) and jobs is not None:
                    self._finish(record, "cancelled", str(problem))
                elif record.tag in refusals:
                    refusals[record.tag] = problem
        for record in (records := self.ledger.with_tags(tags)):
            if record.is_open and record.tag in refusals:
                raise refusals[record.tag]
        return records

    def confirm(self, records: Sequence[Record]) -> None:
        """Settle whether the service has the jobs whose submission was cut off. Hold the lock."""
        for record in records:
            if record.state == "sending":
                log.info("Checking whether job %s reached IBM", record.tag)
                # The sender may have died in mid-upload, so the lag counts from now at the latest.
                for seconds in (1, 3, 8, _LISTING_LAG - 12, 0):
                    if self._adopt(record):
                        break
                    pause(seconds)
                else:
                    self.ledger.update(record, state="lost", finished_at=time.time())
            elif _may_turn_up(record):
                self._adopt(record)

    def poll(self, records: Sequence[Record]) -> list[QkfailError]:
        """Look once at each unfinished or unbilled job. A failed look is not a failed job."""
        problems: list[QkfailError] = []
        for record in records:
            try:
                self._refresh(record)
            except UnreadableError as problem:
                advice = (
                    f"{problem}. It may be paid for, so it is not measured again unless you give "
                    f"it up with `qkfail jobs cancel {record.job_id}`"
                )
                problems += [ServiceError(advice)] if record.is_open else []
            except (ServiceError, InputError) as problem:  # its instance may be gone
                problems += [problem] if record.is_open else []
        return problems

    def wait(self, tags: Collection[str], deadline: float) -> list[Record]:
        """Collect these jobs as they finish, and return their final records."""
        for record in self.ledger.with_tags(tags):
            self.account(record.instance)  # a missing account is no passing fault
        interval, failures, reported, polls = 0.2, 0, None, 0
        while True:
            problems = self.poll(self.ledger.with_tags(tags))
            records = self.ledger.with_tags(tags)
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
            if (polls := polls + 1) % _POLLS_PER_QUOTA_CHECK == 0:
                self._require_time_left(records)
            if waiting != reported:
                log.info(
                    "Waiting for %d of %d jobs; it is safe to stop and come back",
                    waiting,
                    len(records),
                )
            pause(max(min(interval, deadline - time.monotonic()), 0))
            interval, reported = min(1.5 * interval, 30), waiting

    def _require_time_left(self, records: Sequence[Record]) -> None:
        """The service keeps jobs queued until a spent instance renews, which can take weeks."""
        for instance in {record.instance for record in records if record.is_open}:
            with suppress(ServiceError):
                if not self.account(instance).seconds_left():
                    raise BudgetError(
                        "the instance's QPU time is spent, so its jobs wait at IBM until it "
                        "renews: run the same command again then, or `qkfail jobs cancel`"
                    )

    def _stop(self, records: Sequence[Record]) -> dict[str, QkfailError]:
        """Ask for the queued ones to be cancelled. Returns the refusals, by tag."""
        refusals: dict[str, QkfailError] = {}
        for record in (record for record in records if record.state == "queued"):
            try:
                self.account(record.instance).cancel(str(record.job_id))
            except (ServiceError, InputError) as refusal:  # it may have just finished
                refusals[record.tag] = refusal
        return refusals

    def _adopt(self, record: Record) -> bool:
        account = self.account(record.instance)
        if not (found := account.find(record.tag)):
            return False
        self.ledger.update(record, state="queued", job_id=found[0], finished_at=None)
        for twin in found[1:]:  # a proxy on the way can repeat a request too
            with suppress(ServiceError):
                account.cancel(twin)
        return True

    def _refresh(self, record: Record) -> None:
        if _may_turn_up(record) and self._adopt(record):  # it must count against the budget
            (record,) = self.ledger.with_tags([record.tag])
        if record.job_id is None or record.is_billed:
            return
        account = self.account(record.instance)
        # After a failure the job is looked up afresh, which shows if it has been deleted.
        job = self._jobs.pop(record.job_id, None) or account.job(record.job_id)
        if record.is_open:
            with account.guarded(f"read job {record.job_id}"):
                status = job.status()
            if status == "DONE":
                self._store(record, account, job)
            elif status == "ERROR":
                message = account.scrub(job.error_message() or "")
                self._finish(record, "timed out" if job._reason_code == 1305 else "failed", message)
            elif status == "CANCELLED":
                self._finish(record, "cancelled", None)
            else:
                self._jobs[record.job_id] = job
                return
        self._jobs[record.job_id] = job
        self._read_bill(record, account, job)

    def _read_bill(self, record: Record, account: Account, job: Any) -> None:
        with suppress(ServiceError), account.guarded("read a bill"):
            usage = job.metrics()["usage"]
            if usage["status"] == "complete":
                seconds, units = usage.get("qpu_charge_time_seconds"), usage.get("value")
                (latest,) = self.ledger.with_tags([record.tag])
                self.ledger.update(
                    latest, is_billed=True, billed_seconds=seconds, billed_units=units
                )

    def _store(self, record: Record, account: Account, job: Any) -> None:
        plan = JobPlan(**self.ledger.arrays(record.tag, "plan"))
        try:
            with account.guarded(f"read the result of job {record.job_id}"):
                outcomes = read_result(job.result(), plan, record.checks, record.tag)
        except ServiceError as error:
            raise UnreadableError(str(error)) from None
        arrays = {"outcomes": outcomes, "verdict": {"dead": dead_patches(plan, outcomes)}}
        self.ledger.update(record, arrays, state="done", finished_at=time.time())

    def _finish(self, record: Record, state: str, error: str | None) -> None:
        self.ledger.update(record, state=state, finished_at=time.time(), error=error)


def _may_turn_up(record: Record) -> bool:
    return record.state == "lost" and time.time() - record.sent_at < _LOST_DAYS * 86_400
