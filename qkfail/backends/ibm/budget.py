"""Refuse a run that would not fit, and say what would."""

import math

from qkfail.backends.ibm.account import Account
from qkfail.backends.ibm.ledger import BUDGET_DAYS, Ledger
from qkfail.backends.protocol import Price
from qkfail.errors import BudgetError


def require_budget(price: Price, max_seconds: float | None, ledger: Ledger, shots: int) -> float:
    """The seconds left under `max_seconds`, which must cover the pessimistic price."""
    spent = ledger.spent()
    needed = math.ceil(spent + price.pessimistic_seconds)
    if max_seconds is None:
        raise BudgetError(
            f"nothing is sent without a budget. {_cost(price)}: "
            f"set max_seconds to {needed:,} or more"
        )
    if price.pessimistic_seconds > (room := max_seconds - spent):
        used = f", of which {spent:,.0f} s are billed or reserved in the last {BUDGET_DAYS} days"
        raise BudgetError(
            f"over budget, so no job of this batch was sent. {_cost(price)}, and max_seconds is "
            f"{max_seconds:,g}{used if spent else ''}. {_what_fits(price, room, shots)}; "
            f"all of it needs max_seconds of {needed:,}"
        )
    return room


def require_quota(price: Price, account: Account, ledger: Ledger, shots: int) -> None:
    """The service only warns when an instance's time is spent, and takes the job all the same."""
    queued = [r for r in ledger.records() if r.is_open and r.instance == account.instance]
    left = account.seconds_left() - sum(record.expected_seconds for record in queued)
    if price.seconds > left:
        raise BudgetError(
            f"the instance has {max(left, 0):,.0f} s of QPU time left, so no job of this batch was "
            f"sent. {_cost(price)}. {_what_fits(price, left, shots)}; or wait for it to renew"
        )


def _cost(price: Price) -> str:
    return (
        f"These {price.circuits:,} circuits take about {price.seconds:,.0f} s of QPU time "
        f"({price.pessimistic_seconds:,.0f} s at worst)"
    )


def _what_fits(price: Price, room: float, shots: int) -> str:
    # Small jobs carry relatively more calibration, so this errs on the low side.
    fixed = 4 + 4 * shots * price.pessimistic_seconds / price.executions
    circuits = int(0.8 * price.circuits * (room - fixed) / price.pessimistic_seconds)
    if circuits < 1:
        return "Nothing more would fit"
    points = int((math.sqrt(8 * circuits + 1) - 1) / 2)
    return f"About {circuits:,} circuits would fit (all pairs of {points:,} points)"
