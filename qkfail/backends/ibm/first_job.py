"""The small job with which a large run starts on an untried device, and what it must show."""

import logging
import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from qkfail.backends.ibm.tracker import Tracker
from qkfail.backends.paid.checks import readings_of
from qkfail.backends.paid.demand import Demand
from qkfail.backends.paid.ledger import Ledger, Record
from qkfail.errors import PendingError, ServiceError

_LEAST_SIGNAL = 0.25  # of the expected one. The run's noise would be about three times the planned
log = logging.getLogger(__name__)


def marks(expected_signal: float) -> dict[str, dict[str, Any]]:
    """The arrays that the ledger keeps with such a job."""
    return {"first": {"signal": expected_signal}, "unchecked": {}}


def unchecked(demands: Collection[Demand], ledger: Ledger) -> list[Record]:
    """The first jobs that the rest of these demands must wait for."""
    if not (tags := ledger.tags_with("unchecked")):
        return []
    settings = {setting for demand in demands for setting in demand.settings}
    jobs = [record for record in ledger.with_tags(tags) if record.setting in settings]
    return [record for record in jobs if record.is_open or record.state == "done"]


def pending() -> PendingError:
    return PendingError(
        "the run's small first job is still at IBM, and the rest is sent only after its bill and "
        "its signal are checked",
        "run the same command again to go on",
    )


def check(jobs: list[Record], tracker: Tracker) -> None:
    """Fetch the bills of finished first jobs, and stop once if one kept far too little signal."""
    ledger, tags = tracker.ledger, [job.tag for job in jobs]
    with suppress(ServiceError):  # without a bill, the jobs' time limits still keep the budget
        tracker.wait_for_bills(tags, math.inf)
    for job in ledger.with_tags(tags):
        if not ledger.take_notice(job, "unchecked"):
            continue
        if job.billed_seconds is not None:
            figures = job.billed_seconds, job.expected_seconds
            log.info("The first job was billed %.0f s, against %.0f s expected", *figures)
        expected = float(ledger.arrays(job.tag, "first")["signal"])
        # Half circuits and wide ones have no readings, but nor has a job without a living patch.
        unread = 0.0 if ledger.arrays(job.tag, "verdict")["dead"].all() else math.inf
        best = max((reading.raw_signal for reading in readings_of(job, ledger)), default=unread)
        if best < _LEAST_SIGNAL * expected:
            raise ServiceError(
                f"the run's first job kept {best:.1%} of its signal on its best patch, where "
                f"{expected:.1%} was expected, so the rest was not sent",
                "see what to expect now with `qkfail plan`, or run the same command again to send "
                "it all the same",
            )
