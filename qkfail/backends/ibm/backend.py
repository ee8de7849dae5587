"""The `IBM` backend."""

import copy
import hashlib
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from qkfail.backends.device import Device, load_device
from qkfail.backends.ibm.budget import require_budget, require_quota
from qkfail.backends.ibm.demand import Demand
from qkfail.backends.ibm.ledger import Ledger, Record
from qkfail.backends.ibm.program import build_pubs, require_real_angles, sampler_options
from qkfail.backends.ibm.quote import Quote, quote_for, require_signal
from qkfail.backends.ibm.sender import Sender
from qkfail.backends.ibm.tracker import Tracker
from qkfail.backends.jobs import deal
from qkfail.backends.protocol import Price, Request, Result
from qkfail.backends.readout import METHODS
from qkfail.checks import finite_number, one_of, positive_number, whole_number
from qkfail.errors import InputError, ServiceError

_ROUNDS = 4  # of sending, in one call: the first, and three for failed jobs or dead patches
_HEADROOM = 1.5  # a job's time limit over its pessimistic price, where the budget allows
_RANDOMIZATIONS = 16
log = logging.getLogger(__name__)


class IBM(BaseEstimator):
    """An IBM device, such as "ibm_fez", on the saved account or a given `service`.

    Nothing is sent without `max_seconds`, which caps all the QPU time that the ledger has billed
    or reserved in 28 days. `wait` is how many seconds to wait for jobs before raising
    `PendingError`; None waits until they end. `copies` limits the patches on the chip, and
    `equalize` corrects each by its own diagonal circuits.
    """

    is_exact = False
    _headroom = _HEADROOM

    def __init__(
        self,
        device: Any,
        shots: int = 1024,
        max_seconds: float | None = None,
        ledger: str | PathLike[str] | None = None,
        instance: str | None = None,
        service: Any = None,
        *,
        readout: str | None = "exact",
        equalize: bool = True,
        copies: int | None = None,
        twirling: bool = False,
        dynamical_decoupling: bool | str = False,
        wait: float | None = None,
    ) -> None:
        self.device = device
        self.shots = shots
        self.max_seconds = max_seconds
        self.ledger = ledger
        self.instance = instance
        self.service = service
        self.readout = readout
        self.equalize = equalize
        self.copies = copies
        self.twirling = twirling
        self.dynamical_decoupling = dynamical_decoupling
        self.wait = wait

    @property
    def ledger(self) -> str | PathLike[str] | None:
        return self._given_ledger

    @ledger.setter
    def ledger(self, path: str | PathLike[str] | None) -> None:
        # Resolved now: after a change of directory, a relative path would be an empty ledger.
        self._given_ledger, self._ledger = path, Ledger(path)

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self).copy()
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        """A service holds the API key, so a pickle keeps only the instance that it was set to."""
        service = self._service()
        instance = self.instance or (service and service.active_account().get("instance"))
        return vars(self) | {"service": None, "instance": instance, "device": self.device_name()}

    @property
    def identity(self) -> str:
        return repr((self._options(), str(self._ledger.path), self.readout, self.equalize))

    def price(self, requests: Sequence[Request]) -> Price:
        """What is still to pay. Without a `service`, a device with a snapshot needs no account."""
        ledger = self._ledger
        missing = {demand: demand.sources(ledger)[1] for demand in self._demands(requests)}
        if not any(map(len, missing.values())):
            return Price()
        return _total(self._quotes(missing, ledger, self.device_to_price()))

    def require_affordable(self, price: Price) -> None:
        """Refuse a run of several batches, before its first job, if it would not fit the budget."""
        if price.jobs:
            ledger = self._ledger
            if self.max_seconds is not None and not all(r.is_billed for r in ledger.records()):
                Tracker(ledger, self._service()).poll(ledger.records())
            room = require_budget(price, self.max_seconds, ledger, self.shots)
            # Early batches must not reserve the time that later ones need.
            self._headroom = min(_HEADROOM, room / price.pessimistic_seconds)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        demands, tracker = self._demands(requests), Tracker(self._ledger, self._service())
        deadline = time.monotonic() + (math.inf if self.wait is None else self.wait)
        ledger, sent, failure = tracker.ledger, 0, "their patches were dead"
        while True:
            found = {demand: demand.sources(ledger) for demand in demands}
            records = [source.record for sources, _ in found.values() for source in sources]
            if any(len(m) for _, m in found.values()) or any(r.state == "sending" for r in records):
                if (sent := sent + 1) > _ROUNDS:
                    raise ServiceError(
                        f"some pairs are unmeasured after {_ROUNDS} attempts ({failure}). The rest "
                        "are kept: run the same command again to resume"
                    )
                self._send_missing(list(demands), tracker)
            elif waiting := {record.tag for record in records if record.is_open}:
                failure = self._wait(tracker, waiting, deadline) or failure
            else:
                break
        results: dict[Request, Result] = {}
        for demand, group in demands.items():
            answers = demand.results(ledger, found[demand][0], self.readout, self.equalize)
            results |= dict(zip(group, answers, strict=True))
        return [results[request] for request in requests]

    def _wait(self, tracker: Tracker, tags: set[str], deadline: float) -> str | None:
        """Returns why a job failed, if one did."""
        try:
            ended = tracker.wait(tags, deadline)
        except KeyboardInterrupt:
            log.warning(
                "Your jobs are still at IBM: run again to collect them, or `qkfail jobs cancel`"
            )
            raise
        for record in ended:
            if record.state == "cancelled":
                raise ServiceError(
                    f"job {record.job_id} was cancelled. The other results are kept: run the same "
                    "command again to measure its pairs"
                )
            if record.state == "failed" and record.billed_seconds:  # IBM's own failures are free
                raise ServiceError(
                    f"job {record.job_id} failed and was billed, so it is not sent again unless "
                    f"you run the same command again: {record.error}"
                )
        return next((f"{r.state}: {r.error}" for r in ended if r.state != "done"), None)

    def _send_missing(self, demands: list[Demand], tracker: Tracker) -> None:
        ledger = tracker.ledger
        if self.max_seconds is None:  # say so without needing an account
            missing = {demand: demand.sources(ledger)[1] for demand in demands}
            if any(map(len, missing.values())):
                price = _total(self._quotes(missing, ledger, self.device_to_price()))
                require_budget(price, None, ledger, self.shots)
        with ledger.sole_sender():
            ours = {demand.setting for demand in demands}
            tracker.confirm([record for record in ledger.records() if record.setting in ours])
            missing = {demand: demand.sources(ledger)[1] for demand in demands}
            if not any(map(len, missing.values())):
                return
            account = tracker.account(self.instance)
            # Final bills free what their jobs had reserved. Our own open jobs are waited for later.
            others = [r for r in ledger.records() if not (r.is_open and r.setting in ours)]
            tracker.poll([record for record in others if record.instance == account.instance])
            backend = account.backend(self.device_name())
            quotes = self._quotes(missing, ledger, device := load_device(backend))
            for quote in quotes:
                require_signal(quote, device)
            price = _total(quotes)
            room = require_budget(price, self.max_seconds, ledger, self.shots)
            require_quota(price, account, ledger, self.shots)
            headroom = min(self._headroom, room / price.pessimistic_seconds)
            with closing(Sender(tracker, account, backend, batched=price.jobs > 1)) as sender:
                for quote in quotes:
                    self._send(quote, sender, backend.target, account.instance, headroom)

    def _send(
        self, quote: Quote, sender: Sender, target: Any, instance: str, headroom: float
    ) -> None:
        demand, options = quote.demand, self._options()
        wanted, draws = demand.wanted[quote.missing], demand.draws[quote.missing]
        plans = deal(demand.pairs, wanted, draws, quote.sizes, quote.patches)
        sampler = sampler_options(self.shots, options["randomizations"], options["decoupling"])
        for (plan, _), size, price in zip(plans, quote.sizes, quote.prices, strict=True):
            draft = Record(
                tag="",
                setting=demand.setting,
                device=self.device_name(),
                instance=instance,
                options=json.dumps(options | {"circuit": demand.pairs.circuit.fingerprint}),
                pairs=size.pairs,
                shots=size.shots,
                checks=size.checks,
                expected_seconds=price.seconds,
                cap_seconds=int(price.pessimistic_seconds * headroom),
                sent_at=0,
            )
            sender.send(
                draft, plan, partial(build_pubs, plan, quote.patches, size, target), sampler
            )

    def _demands(self, requests: Sequence[Request]) -> dict[Demand, list[Request]]:
        options, groups = self._options(), defaultdict(list)
        for request in requests:
            groups[request.left.circuit, request.right is None].append(request)
        demands = {}
        for (circuit, alone), group in groups.items():
            if self.readout == "m3" and circuit.width > 62:
                raise InputError('readout="m3" takes at most 62 qubits: use "exact"')
            setting = json.dumps([circuit.fingerprint, options] + ["alone"] * alone, sort_keys=True)
            demand = Demand(group, hashlib.sha256(setting.encode()).hexdigest())
            require_real_angles(demand.pairs)
            demands[demand] = group
        return demands

    def _quotes(
        self, missing: dict[Demand, np.ndarray], ledger: Ledger, device: Device
    ) -> list[Quote]:
        options = self._options()
        settings = options["shots"], options["randomizations"], options["copies"]
        return [quote_for(d, m, ledger, device, *settings) for d, m in missing.items() if len(m)]

    def device_to_price(self) -> Device:
        if self._service() is None:
            try:
                return load_device(self.device_name())
            except InputError as unknown:  # it may be newer than the client's snapshots
                try:
                    account = Tracker(self._ledger).account(self.instance)
                except InputError:
                    raise InputError(f"{unknown} Another device needs a saved account") from None
        else:
            account = Tracker(self._ledger, self._service()).account(self.instance)
        return load_device(account.backend(self.device_name()))

    def _service(self) -> Any:
        return self.service or getattr(self.device, "service", None)

    def device_name(self) -> str:
        name = getattr(self.device, "name", self.device) if self._service() else self.device
        if not isinstance(name, str) or name.lower().startswith("fake"):
            raise InputError(f'device must name an IBM device, such as "ibm_fez", not {name!r}')
        name = name.strip().lower()
        return name if "_" in name else f"ibm_{name}"

    def _options(self) -> dict[str, Any]:
        """Everything that the raw outcomes depend on. The other arguments are checked here too."""
        one_of(self.readout, "readout", METHODS)
        one_of(self.equalize, "equalize", (True, False))
        if self.max_seconds is not None and finite_number(self.max_seconds, "max_seconds") < 0:
            raise InputError(f"max_seconds must not be negative, but is {self.max_seconds!r}")
        if self.wait not in (None, 0):
            positive_number(self.wait, "wait")
        shots, randomizations = whole_number(self.shots, "shots"), 1
        if one_of(self.twirling, "twirling", (True, False)):
            randomizations = max(n for n in range(1, _RANDOMIZATIONS + 1) if shots % n == 0)
            if randomizations < 4:
                raise InputError(
                    f"twirling splits the shots evenly: use a multiple of 16, not {shots}"
                )
        sequence = one_of(
            self.dynamical_decoupling, "dynamical_decoupling", (True, False, "XX", "XpXm", "XY4")
        )
        return {
            "device": self.device_name(),
            "shots": shots,
            "randomizations": randomizations,
            "decoupling": sequence if isinstance(sequence, str) else "XpXm" if sequence else None,
            "copies": None if self.copies is None else whole_number(self.copies, "copies"),
        }


def _total(quotes: Sequence[Quote]) -> Price:
    return sum((price for quote in quotes for price in quote.prices), Price())
