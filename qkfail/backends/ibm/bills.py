"""What the ledger's own bills say about the price of a device's time."""

import time
from statistics import median_high

from qkfail.backends.devices.prices import JOB_SECONDS, TELLING_SECONDS
from qkfail.backends.paid.ledger import BUDGET_DAYS, Ledger, Record

_LATEST = 5  # bills
_ROUNDING = 1.5  # seconds: bills are whole, and the public ones are up to 1.2 s over their price
_LOWEST_FACTOR = 0.5


def telling_jobs(ledger: Ledger, device: str, is_twirled: bool) -> list[Record]:
    """The device's latest finished jobs that were long enough for their bills to say something.

    Twirled and plain jobs are kept apart, since only the first spend much time on loading.
    """
    since, firsts = time.time() - BUDGET_DAYS * 86_400, ledger.tags_with("first")
    priced = ledger.tags_with("price")
    return [
        record
        for record in ledger.records()
        if (record.device, record.state) == (device, "done")
        and record.tag in priced
        and record.sent_at > since
        and (record.expected_seconds >= TELLING_SECONDS or record.tag in firsts)
        and record.is_twirled == is_twirled
    ][-_LATEST:]


def billing_factor(ledger: Ledger, jobs: list[Record]) -> float:
    """The upper median of these jobs' factors, with the public bills counting as one more job.

    So one high bill raises prices until an ordinary one follows, and it takes two low ones to lower
    them. It moves in tenths, so that advice does not change with every bill.
    """
    factors = [1.0]
    for job in jobs:
        if job.billed_seconds is not None:
            assumed = float(ledger.arrays(job.tag, "price")["factor"])
            public = (job.expected_seconds - JOB_SECONDS) / assumed
            running = job.billed_seconds - JOB_SECONDS
            factors.append(1.0 if abs(running - public) <= _ROUNDING else running / public)
    return max(round(median_high(factors), 1), _LOWEST_FACTOR)
