"""The `IBM` backend."""

import copy
import json
import logging
import math
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from qkfail.backends.base import Backend, DryRun
from qkfail.backends.devices.compilation import pack
from qkfail.backends.devices.device import Device, load_device, retirement_notice
from qkfail.backends.devices.jobs import MOST_TWIRLS, JobSize, Suppression
from qkfail.backends.devices.noise import Noise
from qkfail.backends.devices.prices import Tariff
from qkfail.backends.devices.signal import expected_signal
from qkfail.backends.ibm import first_job
from qkfail.backends.ibm.bills import billing_factor, telling_jobs
from qkfail.backends.ibm.dry_run import Mock
from qkfail.backends.ibm.pilot import (
    PILOT_SHOTS,
    Finding,
    Pilot,
    fit_to,
    latest_finding,
    latest_job,
    require_telling,
)
from qkfail.backends.ibm.program import build_pubs, sampler_options
from qkfail.backends.ibm.quote import (
    Quote,
    budget_remark,
    price_of,
    quotes_for,
    require_budget,
    require_quota,
)
from qkfail.backends.ibm.retries import Retries, awaiting_bills
from qkfail.backends.ibm.sender import Arrays, Sender
from qkfail.backends.ibm.tracker import Tracker, unknown_fate
from qkfail.backends.mitigation.diagonal import EQUALIZATIONS
from qkfail.backends.mitigation.readout import METHODS
from qkfail.backends.paid.base import PaidBackend, digest
from qkfail.backends.paid.demand import Demand, Source, require_real_angles, require_signal
from qkfail.backends.paid.ledger import Ledger, Record
from qkfail.backends.requests import Price, Request, Result, Side
from qkfail.backends.simulators.bias import expected_bias
from qkfail.backends.simulators.emulator import Emulator, rehearsal_of
from qkfail.checks import finite_number, one_of, positive_number, whole_number
from qkfail.circuits import Template
from qkfail.errors import InputError, PendingError, QkfailError, ServiceError
from qkfail.limits import require_shots

_HEADROOM = 1.5  # a job's time limit over its pessimistic price, where the budget allows
_RECALIBRATION = 1.2  # today's calibration may fit fewer copies than the snapshot does
_REFIT_SECONDS = 3600  # a fit takes a few seconds, and an alignment sends hundreds of jobs
_UNTWIRLED = (
    "Some results in the ledger were measured without twirling, so their errors are larger and "
    "less certain. They are used because they are paid for: twirling=True, or "
    "--twirling, measures them again"
)
log = logging.getLogger(__name__)


class IBM(PaidBackend):
    """An IBM device. Runs are priced first, packed on the chip, and never paid for twice.

    Parameters
    ----------
    device : str or IBMBackend
        Such as "ibm_fez".
    shots : int, default 1024
        For each circuit.
    max_seconds : float, optional
        The cap on all the QPU time that the ledger has billed or reserved in 28 days. Nothing is
        sent without it.
    ledger : path, optional
        The record of jobs. By default $QKFAIL_LEDGER, or else ~/.qkfail/ledger.sqlite.
    instance : str, optional
        Its name or CRN. By default the account's.
    service : QiskitRuntimeService, optional
        Replaces the saved account. It is left out of pickles, since it holds the API key.
    readout : {"exact", "m3"} or None, default "exact"
        As in `Emulator`.
    equalize : bool or "rescale", default True
        Whether each patch of the chip is corrected by its own diagonal circuits.
    copies : int, optional
        The most patches. By default as many as fit.
    twirling : bool, optional
        Whether gates and readout are twirled. By default new jobs are, and whatever the ledger
        holds is used, twirled or not.
    dynamical_decoupling : bool or {"XX", "XpXm", "XY4"}, default False
        The pulses that fill idle time. True means "XpXm".
    rep_delay : float, optional
        The seconds of rest between two shots, within the device's range. Less is cheaper, and
        leaves more qubits unreset. By default the device's, which is 250e-6 on Herons.
    wait : float, optional
        The seconds to wait for jobs before raising `PendingError`. By default, until they end.

    Examples
    --------
    >>> from qkfail import Product, QuantumKernel
    >>> QuantumKernel(Product(1), IBM("ibm_fez")).price([[0.0], [1.0]]).jobs  # needs no account
    1
    """

    is_timed = True
    local_settings = ("max_seconds", "ledger", "instance", "service", "wait")
    shots: int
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
        equalize: bool | str = True,
        copies: int | None = None,
        twirling: bool | None = None,
        dynamical_decoupling: bool | str = False,
        rep_delay: float | None = None,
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
        self.rep_delay = rep_delay
        self.wait = wait

    def __getstate__(self) -> dict[str, Any]:
        """A service holds the API key, so a pickle keeps only the instance that it was set to."""
        service = self._service()
        instance = self.instance or (service and service.active_account().get("instance"))
        kept = {"service": None, "instance": instance, "device": self.place}
        return super().__getstate__() | kept

    @property
    def identity(self) -> str:
        return repr(
            (self._options(), str(self._ledger.path), self.readout, self.equalize, self.twirling)
        )

    @property
    def suppression(self) -> Suppression:
        twirling = True if self.twirling is None else self.twirling
        return Suppression.of(twirling, self.dynamical_decoupling)

    @property
    def tariff(self) -> Tariff:
        jobs = telling_jobs(self._ledger, self.place, self.suppression.twirling)
        return Tariff(billing_factor(self._ledger, jobs), self._options().get("rep_delay"))

    def price(self, requests: Sequence[Request]) -> Price:
        return self._price(self._demands(requests), self._ledger)

    def quote(self, requests: Sequence[Request]) -> Price:
        with TemporaryDirectory() as folder:
            return self._price(self._demands(requests), Ledger(Path(folder, "empty.sqlite")))

    def remarks(self, requests: Sequence[Request], price: Price) -> list[str]:
        remarks = [*retirement_notice(self.place), *super().remarks(requests, price)]
        if (factor := self.tariff.factor) != 1:
            remarks.append(
                f"Prices follow the ledger's latest bills from {self.place}, which are {factor:g} "
                "times what public bills suggest."
            )
        if self.twirling is None and _has_plain_jobs(
            demand.sources(self._ledger)[0] for demand in self._demands(requests)
        ):
            remarks.append(f"{_UNTWIRLED}.")
        if requests:
            remarks.append(budget_remark(price, self.max_seconds, self._ledger))
        return remarks

    @property
    def finding(self) -> Finding | None:
        return latest_finding(self._ledger, self._options())

    @property
    def error_factor(self) -> float:
        return super().error_factor if (found := self.finding) is None else found.loss

    def expected_signal(self, template: Template) -> float | None:
        if (found := self.finding) is None:
            return super().expected_signal(template)
        return expected_signal(found.calibration, template, found.loss)

    def emulated(self, shots: int) -> Backend:
        if (found := self.finding) is None:
            return self._rehearsal(self.calibration, shots)
        return found.applied_to(self._rehearsal(found.calibration, shots))

    def _rehearsal(self, device: Device, shots: int) -> Emulator:
        return rehearsal_of(
            device,
            shots,
            self.readout,
            packed=True,
            equalize=self.equalize,
            copies=self.copies,
            twirling=self.suppression.twirling,
            dynamical_decoupling=self.dynamical_decoupling,
        )

    def options_for(self, price: Price, seconds: float | None) -> dict[str, Any]:
        spent = self._ledger.spent()
        if (self.max_seconds or 0) >= spent + price.pessimistic_seconds:
            return {}
        allowed = seconds or _RECALIBRATION * price.pessimistic_seconds
        return {"max_seconds": math.ceil(spent + allowed)}

    def portable_settings(self) -> dict[str, Any]:
        return super().portable_settings() | {"device": self.place}

    def require_affordable(self, price: Price) -> None:
        if price.jobs:
            ledger, tracker = self._ledger, Tracker(self._ledger, self._service())
            if self.max_seconds is not None:
                tracker.poll(ledger.records())
            room = require_budget(price, self.max_seconds, ledger, self.shots, self.tariff.factor)
            account = tracker.account(self.instance)
            require_quota(price, account, ledger, self.place, self.shots)
            # Early batches must not reserve the time that later ones need.
            self._headroom = min(_HEADROOM, room / price.pessimistic_seconds)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        demands, started = self._demands(requests), time.time()
        supplied = self._supply(demands)
        if self.twirling is None and _has_plain_jobs(supplied.values()):
            self._provenance.warn_once(_UNTWIRLED)
        answers = self._answers(demands, supplied, started, self.equalize)
        self._learn_from(demands)
        return [answers[request] for request in requests]

    def pilot(self, side: Side) -> Finding:
        ledger, circuit, options = self._ledger, side.circuit, self._options()
        if (job := latest_job(ledger, options, circuit)) is None:
            require_telling(circuit, lambda: self.calibration)
            own = copy.copy(self).set_params(shots=PILOT_SHOTS, twirling=True)
            setting = digest(circuit.fingerprint, self.place, "pilot", options.get("rep_delay"))
            patches = pack(self.calibration, circuit)[: own._options()["copies"]]
            demand = Pilot(side, len(patches), setting)
            require_real_angles(demand.pairs)
            ((source, *_),) = own._supply([demand]).values()
            if (job := latest_job(ledger, options, circuit)) is None:
                raise ServiceError(
                    f"pilot {source.record.name} kept no signal on any patch of {self.place}, or "
                    "waited there for days, and no other is sent today",
                    "use a shallower or narrower circuit, or another device",
                )
        return self._fit_to(job, circuit)

    def dry_run(self, requests: Sequence[Request]) -> DryRun:
        if not (missing := self._missing(self._demands(requests))):
            return DryRun()
        account = Tracker(self._ledger, self._service()).account(self.instance)
        backend = account.backend(self.place)
        account.require_mock(self.place)
        quotes = self._quotes(missing, self._ledger, load_device(backend))
        return Mock(account, backend, self._sampler_options).run(quotes, self._deadline())

    def _supply(self, demands: Collection[Demand]) -> dict[Demand, list[Source]]:
        """Send and collect jobs, until finished ones hold every measurement."""
        tracker, deadline = Tracker(self._ledger, self._service()), self._deadline()
        ledger, retries = tracker.ledger, Retries(tracker.ledger)
        while True:
            found = {demand: demand.sources(ledger) for demand in demands}
            missing = {demand: measurements for demand, (_, measurements) in found.items()}
            records = [source.record for sources, _ in found.values() for source in sources]
            is_short = any(map(len, missing.values()))
            firsts = first_job.unchecked(demands, ledger) if is_short else []
            if unbilled := awaiting_bills(_failures(missing, ledger)):
                retries.note_waiting(unbilled)
                tracker.wait_for_bills(unbilled, deadline)
            elif (is_short and not firsts) or any(r.is_unknown for r in records + firsts):
                self._send_missing(list(demands), tracker, retries)
            elif waiting := {record.tag for record in firsts or records if record.is_open}:
                retries.note_waiting(waiting)
                _wait(tracker, waiting, deadline, is_first=bool(firsts))
            elif firsts:
                retries.forgive_round()
                self._learn_from(demands)
                first_job.check(firsts, tracker)
            else:
                return {demand: sources for demand, (sources, _) in found.items()}

    def _deadline(self) -> float:
        return time.monotonic() + (math.inf if self.wait is None else self.wait)

    def _learn_from(self, demands: Collection[Demand]) -> None:
        """Fit the emulator to the checks of a job, unless it has a fit that is about as new."""
        if not self.suppression.twirling:
            return
        since = known.sent_at + _REFIT_SECONDS if (known := self.finding) else 0
        circuits = (demand.pairs.circuit for demand in demands if not demand.pairs.is_alone)
        for circuit in sorted(circuits, key=lambda each: -len(each.gates)):
            if job := latest_job(self._ledger, self._options(), circuit, since):
                with suppress(QkfailError):  # the results matter more, and may be read offline
                    self._fit_to(job, circuit)
                return

    def _fit_to(self, job: Record, circuit: Template) -> Finding:
        def rehearsal(device: Device) -> Emulator:
            raw = {"shots": None, "readout": "exact", "equalize": False, "twirling": True}
            return self._rehearsal(device, 1).set_params(**raw)

        return fit_to(job, self._ledger, circuit, lambda: self.calibration, rehearsal)

    def _sampler_options(self, size: JobSize) -> dict[str, Any]:
        return sampler_options(size, self.suppression.decoupling, self.rep_delay)

    def _price(self, demands: Collection[Demand], ledger: Ledger) -> Price:
        if not (missing := self._missing(demands, ledger)):
            return Price()
        return price_of(self._quotes(missing, ledger, self.calibration))

    def _send_missing(self, demands: list[Demand], tracker: Tracker, retries: Retries) -> None:
        ledger = tracker.ledger
        if self.max_seconds is None and (price := self._price(demands, ledger)).jobs:
            require_budget(price, None, ledger, self.shots, self.tariff.factor)  # needs no account
        with ledger.sole_sender():
            ours = {setting for demand in demands for setting in demand.settings}
            tracker.confirm([record for record in ledger.records() if record.setting in ours])
            account = tracker.account(self.instance)
            # Final bills free what their jobs had reserved. Our own open jobs are waited for later.
            tracker.poll([r for r in ledger.records() if not (r.is_open and r.setting in ours)])
            missing = {}
            for demand in demands:
                sources, missing[demand] = demand.sources(ledger)
                if unknown := [source.record for source in sources if source.record.is_unknown]:
                    raise unknown_fate(unknown[0], ledger)
            failures = _failures(missing, ledger)
            if not any(map(len, missing.values())) or awaiting_bills(failures):
                return
            if firsts := first_job.unchecked(demands, ledger):  # as another process may have sent
                if unknown := [record for record in firsts if record.is_unknown]:
                    raise unknown_fate(unknown[0], ledger)
                return
            retries.require_allowed(failures)
            backend = account.backend(self.place)
            quotes = self._quotes(missing, ledger, device := load_device(backend))
            for quote in quotes:
                require_signal(quote.demand, device, self.error_factor)
            price = price_of(quotes)
            room = require_budget(price, self.max_seconds, ledger, self.shots, self.tariff.factor)
            require_quota(price, account, ledger, self.place, self.shots)
            headroom = min(self._headroom, room / price.pessimistic_seconds)
            starts = [quote for quote in quotes if quote.jobs[0].is_first]
            batched = price.jobs > 1 and not starts
            with closing(Sender(tracker, account, backend, batched)) as sender:
                for quote in starts or quotes:
                    self._send(quote, sender, device, backend.target, account.instance, headroom)

    def _send(
        self,
        quote: Quote,
        sender: Sender,
        device: Device,
        target: Any,
        instance: str,
        headroom: float,
    ) -> None:
        demand, options = quote.demand, self._options()
        notes: Arrays = {"price": {"factor": self.tariff.factor}}
        noise = Noise(device, suppression=self.suppression)
        bias = expected_bias(demand.pairs, quote.patches, noise)
        for job, dealt in quote.plans():
            size, price, plan = job.size, job.price, replace(dealt, bias=bias)
            draft = Record(
                tag="",
                setting=demand.setting,
                device=self.place,
                instance=instance,
                options=json.dumps(options | {"circuit": demand.pairs.circuit.fingerprint}),
                pairs=size.pairs,
                shots=size.shots,
                checks=size.calibrations,
                expected_seconds=price.seconds,
                cap_seconds=int(price.pessimistic_seconds * headroom),
                sent_at=0,
            )
            arrays = notes | {"plan": vars(plan)}
            if job.is_first:
                signal = expected_signal(
                    device, demand.pairs.circuit, self.error_factor, demand.outcome
                )
                arrays |= first_job.marks(signal)
            pubs_for = partial(build_pubs, plan, quote.patches, size, target)
            # IBM would refuse the rest as too large too, and the rest of a run awaits its first.
            if (
                not sender.send(draft, arrays, pubs_for, self._sampler_options(size))
                or job.is_first
            ):
                return

    def _quotes(
        self, missing: dict[Demand, np.ndarray], ledger: Ledger, device: Device
    ) -> list[Quote]:
        options, is_twirled = self._options(), self.suppression.twirling
        settings = options["shots"], self.suppression, options["copies"]
        is_tried = bool(
            telling_jobs(ledger, self.place, is_twirled) or first_job.unchecked(missing, ledger)
        )
        return quotes_for(missing, ledger, device, settings, self.tariff, is_tried)

    @property
    def calibration(self) -> Device:
        if self._service() is None:
            try:
                return load_device(self.place)
            except InputError as unknown:  # it may be newer than the client's snapshots
                try:
                    account = Tracker(self._ledger).account(self.instance)
                except InputError:
                    raise InputError(
                        unknown.cause, f"{unknown.remedy} Another device needs a saved account"
                    ) from None
        else:
            account = Tracker(self._ledger, self._service()).account(self.instance)
        return load_device(account.backend(self.place))

    def _service(self) -> Any:
        return self.service or getattr(self.device, "service", None)

    @property
    def place(self) -> str:
        name = getattr(self.device, "name", self.device) if self._service() else self.device
        if not isinstance(name, str) or name.lower().startswith("fake"):
            raise InputError(f'device must name an IBM device, such as "ibm_fez", not {name!r}')
        name = name.strip().lower()
        return name if "_" in name else f"ibm_{name}"

    def _options(self) -> dict[str, Any]:
        """Everything that the raw outcomes depend on. The other arguments are checked here too."""
        one_of(self.readout, "readout", METHODS)
        one_of(self.equalize, "equalize", EQUALIZATIONS)
        if self.max_seconds is not None and finite_number(self.max_seconds, "max_seconds") < 0:
            raise InputError(
                f"{{argument}} must not be negative, but is {self.max_seconds!r}",
                argument="max_seconds",
            )
        if self.wait not in (None, 0):
            positive_number(self.wait, "wait")
        require_shots(shots := whole_number(self.shots, "shots"))
        # Absent unless it is given, so that the settings of jobs without it keep their digests.
        delay: dict[str, Any] = {}
        if self.rep_delay is not None:
            delay["rep_delay"] = float(finite_number(self.rep_delay, "rep_delay"))
        return delay | {
            "device": self.place,
            "shots": shots,
            "randomizations": self.suppression.twirls(shots),
            "decoupling": self.suppression.decoupling,
            "copies": None if self.copies is None else whole_number(self.copies, "copies"),
        }

    def _accepted_options(self) -> list[dict[str, Any]]:
        options, fewest = self._options(), 1 if self.twirling is None else 2
        counts = range(fewest, MOST_TWIRLS + 1) if self.suppression.twirling else ()
        return [options, *(options | {"randomizations": count} for count in counts)]


def _wait(tracker: Tracker, tags: set[str], deadline: float, is_first: bool) -> None:
    try:
        tracker.wait(tags, deadline)
    except PendingError as pending:
        raise first_job.pending() if is_first else pending from None
    except KeyboardInterrupt:
        cancel = tracker.ledger.command("cancel", "--all")
        log.warning("Your jobs are still at IBM: run again to collect them, or %s", cancel)
        raise


def _has_plain_jobs(sources: Iterable[list[Source]]) -> bool:
    """A job of one shot cannot be twirled, so it does not count."""
    jobs = (source.record for own in sources for source in own)
    return any(job.shots > 1 and not job.is_twirled for job in jobs)


def _failures(missing: dict[Demand, np.ndarray], ledger: Ledger) -> list[Record]:
    return [r for demand, wanted in missing.items() for r in demand.failures(ledger, wanted)]
