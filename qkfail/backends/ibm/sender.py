"""Send jobs exactly once: the intent is on disk first, and a job in doubt is not sent again."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from qkfail.backends.ibm.account import Account, RefusedError, UnsentError
from qkfail.backends.ibm.retries import TOO_LARGE
from qkfail.backends.ibm.tracker import Tracker, unknown_fate
from qkfail.backends.paid.ledger import Record
from qkfail.errors import BudgetError, ServiceError

Arrays = dict[str, dict[str, Any]]  # by the names that `Ledger.arrays` reads them with
RATE_LIMIT_ATTEMPTS = 6  # half a minute apart; the service takes five jobs a minute
_ATTEMPTS = 3  # of a submission that does not leave this machine
_SAFE, _RESUME = "Jobs already sent are safe", "run the same command again to resume"
log = logging.getLogger(__name__)


class Sender:
    """Sends in job mode, or in batch mode if `batched`. Hold the ledger's lock while it is open."""

    def __init__(self, tracker: Tracker, account: Account, backend: Any, batched: bool) -> None:
        self._tracker, self.account, self.backend = tracker, account, backend
        self._batched, self._batch = batched, None

    def close(self) -> None:
        if self._batch is not None:
            self.account.close_batch(self._batch)
        self._batch = None

    def send(
        self, draft: Record, arrays: Arrays, pubs_for: Callable[[str], Any], options: dict[str, Any]
    ) -> bool:
        """`arrays` are recorded with the job. Returns False if IBM refuses it as too large."""
        ledger, failures = self._tracker.ledger, Counter[int | None]()
        while True:
            tag = f"qkfail-{uuid.uuid4().hex[:16]}"
            pubs = pubs_for(tag)
            if self._batched and self._batch is None:
                self._batch = self.account.open_batch(self.backend)
            batch_id = getattr(self._batch, "session_id", None)
            record = replace(draft, tag=tag, sent_at=time.time(), batch_id=batch_id)
            ledger.add(record, **arrays)
            try:
                self._submit(record, pubs, options)
                return True
            except UnsentError as failure:
                failures[None] += 1
                if failures[None] == _ATTEMPTS:
                    raise ServiceError(f"{failure}. {_SAFE}", _RESUME) from None
            except RefusedError as refusal:
                if refusal.status == 413 or refusal.code in TOO_LARGE:
                    self._keep_as_too_large(record, arrays["plan"], refusal)
                    return False
                failures[refusal.status] += 1
                self._prepare_retry(refusal, failures[refusal.status])

    def _submit(self, record: Record, pubs: Any, options: dict[str, Any]) -> None:
        """After `UnsentError` or `RefusedError` there is no job, and the record is gone."""
        ledger, mode = self._tracker.ledger, self._batch or self.backend
        limits = {
            "max_execution_time": record.cap_seconds,
            "environment": {"job_tags": ["qkfail", record.tag]},
        }
        try:
            job_id = self.account.submit(mode, pubs, record.shots, options | limits)
        except UnsentError:
            ledger.remove(record)
            raise
        except RefusedError as refusal:
            if refusal.status == 429:
                log.info("IBM asks for a pause: waiting half a minute")
            try:  # a proxy can answer so too, after it has passed the job on
                with suppress(ServiceError):
                    self._tracker.confirm([record])
            finally:
                if is_refused := self._is_unknown(record):
                    ledger.remove(record)
            if is_refused:
                raise
        except ServiceError as doubt:
            self._tracker.confirm([record], str(doubt))
            if self._is_unknown(record):
                raise unknown_fate(replace(record, error=str(doubt)), ledger) from None
        else:
            ledger.update(record, state="queued", job_id=job_id)
            log.info(
                "Sent job %s: %d pairs, about %.0f s", job_id, record.pairs, record.expected_seconds
            )

    def _is_unknown(self, record: Record) -> bool:
        return self._tracker.ledger.with_tags([record.tag])[0].is_unknown

    def _keep_as_too_large(
        self, record: Record, plan: dict[str, Any], refusal: RefusedError
    ) -> None:
        error = f"Error code {413 if refusal.status == 413 else refusal.code}; {refusal}"
        failed = replace(record, state="failed", finished_at=time.time(), error=error)
        self._tracker.ledger.add(replace(failed, is_billed=True, billed_seconds=0), plan=plan)

    def _prepare_retry(self, refusal: RefusedError, count: int) -> None:
        """Raises unless another try may succeed. `count` is of the refusals of this kind."""
        if refusal.status == 429 and count < RATE_LIMIT_ATTEMPTS:
            return  # the search for the job has been the pause
        if refusal.status == 409 and not self.account.quota().left:
            raise BudgetError(f"the instance's QPU time is spent. {_SAFE}", _RESUME) from None
        if not self._batched or count > 1:
            raise ServiceError(f"{refusal}. {_SAFE}", _RESUME) from None
        self.close()  # the batch may have expired, so try a new one
