"""Send jobs exactly once: the intent is on disk first, and a doubt is settled before any resend."""

import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from qkfail.backends.ibm.account import Account, RefusedError
from qkfail.backends.ibm.ledger import Record
from qkfail.backends.ibm.tracker import Tracker, pause
from qkfail.backends.jobs import JobPlan
from qkfail.errors import BudgetError, ServiceError

_RATE_LIMIT_PAUSES = (4, 12, 24, 48, 60)  # the service takes five jobs a minute
_ATTEMPTS = 3
_RESUME = "Jobs already sent are safe: run the same command again to resume"
log = logging.getLogger(__name__)


class Sender:
    """Sends in job mode, or in batch mode if `batched`. Hold the ledger's lock while it is open."""

    def __init__(self, tracker: Tracker, account: Account, backend: Any, batched: bool) -> None:
        self._tracker, self._account, self._backend = tracker, account, backend
        self._batched, self._batch = batched, None

    def close(self) -> None:
        if self._batch is not None:
            self._account.close_batch(self._batch)
        self._batch = None

    def send(
        self, draft: Record, plan: JobPlan, pubs_for: Callable[[str], Any], options: dict[str, Any]
    ) -> None:
        ledger, pauses, attempts = self._tracker.ledger, iter(_RATE_LIMIT_PAUSES), 0
        while True:
            tag = f"qkfail-{uuid.uuid4().hex[:16]}"
            pubs = pubs_for(tag)
            if self._batched and self._batch is None:
                self._batch = self._account.open_batch(self._backend)
            batch_id = getattr(self._batch, "session_id", None)
            record = replace(draft, tag=tag, sent_at=time.time(), batch_id=batch_id)
            ledger.add(record, plan=vars(plan))
            limits = {
                "max_execution_time": record.cap_seconds,
                "environment": {"job_tags": ["qkfail", tag]},
            }
            try:
                mode = self._batch or self._backend
                job_id = self._account.submit(mode, pubs, record.shots, options | limits)
            except RefusedError as refusal:
                ledger.remove(record)
                if refusal.status == 429 and (seconds := next(pauses, None)):
                    log.info("IBM asks for a pause: waiting %d s", seconds)
                    pause(seconds)
                    continue
                if refusal.status == 409 and not self._account.seconds_left():
                    raise BudgetError(f"the instance's QPU time is spent. {_RESUME}") from None
                if not self._batched or attempts or refusal.status == 429:
                    raise ServiceError(f"{refusal}. {_RESUME}") from None
                self.close()  # the batch may have expired, so try a new one
            except ServiceError as doubt:
                self._tracker.confirm([record])
                if ledger.with_tags([tag])[0].state != "lost":
                    return
                if attempts + 1 == _ATTEMPTS:
                    raise ServiceError(f"{doubt}. {_RESUME}") from None
            else:
                ledger.update(record, state="queued", job_id=job_id)
                log.info(
                    "Sent job %s: %d pairs, about %.0f s",
                    job_id,
                    record.pairs,
                    record.expected_seconds,
                )
                return
            attempts += 1
