"""Send a job exactly once and bring back its bits. The intent is on disk before it is sent.

Only fixed words are stored about a failure, since a provider's own message may quote a credential.
"""

import json
import logging
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit

from qkfail.backends.devices.jobs import JobPlan
from qkfail.backends.paid.ledger import Ledger, Record
from qkfail.backends.paid.outcomes import unreadable_patches
from qkfail.backends.randomness import key_of
from qkfail.backends.sampler.connection import Connection, bits_of, guarded, status_of
from qkfail.errors import InputError, ServiceError

_ENDINGS = {"ERROR": "failed", "CANCELLED": "cancelled"}
_UNREADABLE = "its calibration shows a qubit that cannot be read"
# The provider's jobs for each open tag, so that this process can resume even without fetching.
_in_flight: dict[str, list[Any]] = {}
log = logging.getLogger(__name__)


class Courier:
    """Carries jobs between a ledger and one device."""

    def __init__(self, ledger: Ledger, connection: Connection) -> None:
        self._ledger, self._connection = ledger, connection

    @classmethod
    def of(cls, record: Record, ledger: Ledger) -> Self:
        """The courier for the device that a record names."""
        return cls(ledger, Connection(json.loads(record.options)["source"]))

    def send(self, record: Record, plan: JobPlan, circuits: list[QuantumCircuit]) -> Record:
        """Submit the job of a new record, and return the record as it then stands."""
        circuits = self._connection.finished(circuits)
        step = self._connection.offer.most_circuits or len(circuits)
        key = key_of(record.setting, [np.asarray(part).tobytes() for part in vars(plan).values()])
        self._ledger.add(record, plan=vars(plan))
        try:
            sent = [
                self._connection.submit(circuits[start : start + step], record.shots, key + start)
                for start in range(0, len(circuits), step)
            ]
        except ServiceError as doubt:
            raise unknown_fate(record, self._ledger, str(doubt)) from None
        _in_flight[record.tag] = [job for job, _ in sent]
        ids = ",".join(job_id for _, job_id in sent)
        self._ledger.update(record, state="queued", job_id=ids)
        record = replace(record, state="queued", job_id=ids)
        log.info("Sent job %s: %d circuits", record.name, len(circuits))
        return record

    def wait(self, record: Record) -> None:
        """Wait for an open job, and store its bits or the way in which it ended."""
        jobs, plan = self._jobs(record), self._ledger.plan(record.tag)
        try:
            bits = bits_of(jobs, record.pairs + 2 * record.checks, plan.qubits.shape[1])
        except ServiceError as problem:
            with suppress(ServiceError):
                if endings := [_ENDINGS[s] for s in map(status_of, jobs) if s in _ENDINGS]:
                    log.warning("Job %s ended without a result: %s", record.name, problem)
                    self._end(record, endings[0])
                    return
            raise ServiceError(
                f"{problem}. Job {record.name} may be paid for, so it is not sent again",
                "run the same command again to resume, or give it up with "
                + self._ledger.command("cancel", record.name),
            ) from None
        outcomes = {"bits": bits[None, : record.pairs], "calibration": bits[None, record.pairs :]}
        if (dead := unreadable_patches(plan, outcomes)).any():
            self._end(record, "failed", _UNREADABLE)
            return
        arrays = {"outcomes": outcomes, "verdict": {"dead": dead}}
        self._ledger.update(record, arrays, state="done", finished_at=time.time())
        _in_flight.pop(record.tag, None)

    def collect(self, record: Record) -> None:
        """Store an open job if it has ended, without waiting."""
        if set(map(status_of, self._jobs(record))) <= {"DONE", *_ENDINGS}:
            self.wait(record)

    def cancel(self, record: Record, gives_up: bool) -> None:
        """Stop an open job. If it cannot be reached or read, it is lost only if `gives_up`."""
        try:
            for job in self._jobs(record):
                with suppress(ServiceError), guarded("cancel a job"):  # it may have finished
                    job.cancel()
            self.collect(record)
        except ServiceError:
            if not gives_up:
                raise
            self._ledger.update(record, state="lost", finished_at=time.time())
            _in_flight.pop(record.tag, None)

    def _jobs(self, record: Record) -> list[Any]:
        if record.tag in _in_flight:
            return _in_flight[record.tag]
        if record.job_id is None:
            raise unknown_fate(record, self._ledger, "its submission had no clear end")
        try:
            if self._connection.can_fetch:
                return [self._connection.fetch(job_id) for job_id in record.job_id.split(",")]
            reason = f"{record.device} cannot fetch a job by its id"
        except InputError:
            reason = "only the program that sent it can reach its device, so run that again"
        except ServiceError as problem:
            reason = f"{problem}, which another run will try again"
        raise unknown_fate(record, self._ledger, reason)

    def _end(self, record: Record, state: str, error: str | None = None) -> None:
        self._ledger.update(
            record, {"notice": {}}, state=state, finished_at=time.time(), error=error
        )
        _in_flight.pop(record.tag, None)


def unknown_fate(record: Record, ledger: Ledger, reason: str) -> ServiceError:
    """The stop for a job that the provider may have, though its result cannot be had."""
    return ServiceError(
        f"the fate of job {record.name} is unknown: {reason}. Its {record.executions:,} shots "
        "count against the cap",
        "to send its pairs again, which may pay for them twice, first give it up with "
        + ledger.command("cancel", record.name),
    )
