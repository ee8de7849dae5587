"""Whether the pairs of a job that ended badly may be sent again."""

from collections.abc import Collection, Sequence

from qkfail.backends.paid.ledger import Ledger, Record
from qkfail.errors import ServiceError

TOO_LARGE = (413, 1520)  # HTTP's status, and IBM's code
_INVALID = (1002, 1003, *range(1501, 1600))  # IBM's codes for a job that fails validation
_ROUNDS = 4  # of sending, in one call: the first, and three for failed jobs or dead patches
_HALVINGS = 6  # of a job that is too large, in one call
_KEPT = "The other results are kept"
_AGAIN = "run the same command again to measure its pairs"


def is_too_large(record: Record) -> bool:
    return record.code in TOO_LARGE


def bindings_of(record: Record, ledger: Ledger) -> int:
    """A job's bindings, apart from its checks."""
    return int((ledger.arrays(record.tag, "plan")["draw"] >= 0).any(axis=1).sum())


def cancel_command(records: Sequence[Record], ledger: Ledger) -> str:
    return ledger.command("cancel", *(record.name for record in records))


def awaiting_bills(failures: Sequence[Record]) -> set[str]:
    """The tags of failed jobs whose cost must be known before their pairs are sent again."""
    return {r.tag for r in failures if r.state != "cancelled" and not r.is_billed and r.charge}


class Retries:
    """One call's rounds of sending.

    A failure that cost money stops the first run that would send its pairs again, whichever run or
    command collected it. Running again after that stop is how the user asks for another try.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._rounds, self._halvings = ledger, 0, 0
        self._seen: set[str] = set()
        self._awaited: set[str] = set()

    def note_waiting(self, tags: Collection[str]) -> None:
        """If one of these fails, this call stops even if another process has reported it."""
        self._awaited.update(tags)

    def forgive_round(self) -> None:
        """The last round sent only the small first job of a run, which was no failed attempt."""
        self._rounds = max(self._rounds - 1, 0)

    def require_allowed(self, failures: Sequence[Record]) -> None:
        """Count one more round, for pairs that these jobs held. Raises if it must not be sent."""
        fresh = [record for record in failures if record.tag not in self._seen]
        self._seen |= {record.tag for record in fresh}
        news = [r for r in fresh if self._ledger.take_notice(r) or r.tag in self._awaited]
        self._require_curable([record for record in failures if record.state == "failed"])
        for record in news:
            _require_retriable(record, failures)
        if self._rounds and any(map(is_too_large, fresh)) and self._halvings < _HALVINGS:
            self._halvings += 1
        elif self._rounds < _ROUNDS:
            self._rounds += 1
        else:
            cause = f"{fresh[-1].state}: {fresh[-1].error}" if fresh else "their patches were dead"
            raise ServiceError(
                f"some pairs are unmeasured after {self._rounds + self._halvings} attempts "
                f"({cause}). The rest are kept",
                "run the same command again to resume",
            )

    def _require_curable(self, failed: Sequence[Record]) -> None:
        """Stop at a job that would fail in the same way again, in this run or a later one."""
        invalid = [r for r in failed if r.code in _INVALID and not is_too_large(r)]
        smallest = [r for r in failed if is_too_large(r) and bindings_of(r, self._ledger) == 1]
        for rejected, problem, cure in (
            (invalid, "as invalid, so it is not sent again unchanged", "change the run"),
            (smallest, "as too large, and it cannot be split", "use fewer shots or copies"),
        ):
            if rejected:
                raise ServiceError(
                    f"IBM rejected job {rejected[0].name} {problem} ({rejected[0].error})",
                    f"{cure}. To try again all the same, first give it up with "
                    + cancel_command(rejected, self._ledger),
                )


def _require_retriable(record: Record, failures: Sequence[Record]) -> None:
    """IBM's own failures are free, and a first time-out may only have had too tight a limit."""
    reason = f" ({record.error})" if record.error else ""
    if record.state == "cancelled":
        raise ServiceError(f"job {record.name} was cancelled{reason}. {_KEPT}", _AGAIN)
    if record.state == "timed out":
        ends = [other.finished_at or 0 for other in failures if other.state == "timed out"]
        if min(ends) <= record.sent_at:
            raise ServiceError(
                f"job {record.name} timed out, though it was a retry with more time{reason}. "
                f"{_KEPT}",
                f"check the device's status, and {_AGAIN}, with twice the time once more",
            )
    elif record.billed_seconds != 0:
        bill = "an unknown time" if record.billed_seconds is None else f"{record.charge:,.3g} s"
        raise ServiceError(
            f"job {record.name} failed and was billed {bill}{reason}. {_KEPT}", _AGAIN
        )
