"""Whatever the service does, the budget holds and no job is paid for again unasked."""

import math
import os
import socket
import sqlite3
import time
from contextlib import closing, suppress

import numpy as np
import pytest
import urllib3
from standin import FAULTS

from qkfail import BudgetError, InputError, PendingError, QuantumKernel, ServiceError
from qkfail.backends import IBM
from qkfail.backends.ibm import Tracker
from qkfail.backends.ibm.account import read_bill, read_quota

SEEDS = range(int(os.environ.get("QKFAIL_FAULT_SEEDS", 10)))


def stop_of(lab, message, error=ServiceError, **options):
    with pytest.raises(error, match=message) as stop:
        lab.kernel(**options)(lab.X)
    return stop.value


def test_jobs_of_unknown_fate_hold_their_budget_and_are_not_sent_again(lab):
    lab.standin.inject("submit_dropped_after", times=2)
    lab.standin.inject("listing_lag", times=2, searches=1000)
    for _ in range(2):
        stop = stop_of(lab, "is unknown", max_seconds=9)
    with pytest.raises(ServiceError, match="is unknown"):
        Tracker(lab.ledger, lab.service).cancel()
    lab.give_up(stop)
    stop_of(lab, "9 s for jobs whose fate is unknown", BudgetError, max_seconds=9)
    assert len(lab.standin.jobs) == 1
    assert lab.standin.billed <= lab.ledger.spent() == 9
    lab.standin.heal()
    lab.assert_right_and_paid_once(lab.kernel(max_seconds=9).estimate(lab.X))


def test_a_job_that_never_arrived_is_sent_again_when_asked_and_frees_its_budget_in_time(lab):
    lab.standin.inject("submit_499_before")
    lab.give_up(stop_of(lab, "is unknown"))
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    tracker = Tracker(lab.ledger, lab.service)
    lost, _ = tracker.collect()
    assert lab.ledger.spent() == pytest.approx(lab.standin.billed + lost.cap_seconds)
    lab.ledger.update(lost, sent_at=time.time() - 3 * 86_400)
    tracker.collect()
    assert lab.ledger.spent() == pytest.approx(lab.standin.billed)


def test_a_job_that_was_given_up_is_cancelled_when_it_turns_up(lab):
    lab.standin.inject("job_held")
    lab.standin.inject("submit_5xx_after")
    lab.standin.inject("listing_lag", searches=1000)
    lab.give_up(stop_of(lab, "is unknown"))
    lab.standin.jobs[0].hidden_searches = 0
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    assert [job.status for job in lab.standin.jobs] == ["Cancelled", "Completed"]


def test_a_submission_that_never_left_is_not_in_doubt(lab, monkeypatch):
    connect, refusals = urllib3.util.connection.create_connection, []

    def refuse_or_connect(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return connect(*arguments, **options)

    monkeypatch.setattr(urllib3.util.connection, "create_connection", refuse_or_connect)
    # The client's last request before a submission is for the device's status.
    status = "GET", "/backends/ibm_small/status"
    lab.standin.on(*status, lambda: None, times=3, drop=True)
    lab.standin.on(*status, lambda: refusals.extend([socket.gaierror()] * 3), when="after")
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    assert lab.standin.requests.count(status) == 5
    assert len(lab.ledger.records()) == 1


def test_a_job_that_a_proxy_repeats_counts_twice(lab):
    lab.standin.inject("submit_repeated")
    lab.kernel()(lab.X)
    Tracker(lab.ledger, lab.service).collect()
    Tracker(lab.ledger, lab.service).collect()
    assert lab.ledger.spent() == pytest.approx(2 * lab.standin.jobs[0].billed)


@pytest.mark.parametrize("value", ["n/a", None, -1, math.nan, math.inf, True, [5], {"s": 5}])
def test_a_bill_that_is_not_a_number_is_unknown(value):
    usage = {"status": "complete", "qpu_charge_time_seconds": value, "value": value}
    assert read_bill(usage | {"details": [{"metric": {"value": value}}]}) == (None, None)


def test_an_unknown_bill_counts_at_the_time_limit_until_it_can_be_read(lab):
    lab.standin.pending_metrics = 0
    lab.standin.inject("bill_garbled")
    lab.kernel()(lab.X)
    assert lab.ledger.spent() == lab.standin.jobs[0].cost
    with closing(sqlite3.connect(lab.ledger.path)) as database, database:
        database.execute("UPDATE jobs SET billed_seconds = 'n/a'")  # as older versions stored it
    assert lab.ledger.spent() == lab.standin.jobs[0].cost
    lab.standin.heal()
    Tracker(lab.ledger, lab.service).collect()
    assert lab.ledger.spent() == lab.standin.billed


@pytest.mark.parametrize("bill", ["bill_late", "bill_garbled", "in resource units"])
def test_a_billed_failure_is_paid_once(lab, bill):
    lab.standin.inject("job_fails_billed", times=math.inf)
    lab.standin.time_fields = bill in FAULTS
    if bill in FAULTS:
        lab.standin.inject(bill)
    stop_of(lab, "failed and was billed " + ("an unknown" if bill == "bill_garbled" else "4 s"))
    assert (len(lab.standin.jobs), lab.standin.billed) == (1, 4)


def test_a_billed_failure_stops_the_next_run_whoever_collected_it(lab):
    lab.standin.inject("job_fails_billed")
    lab.standin.pending_metrics = 2
    stop_of(lab, "until its bill is final", PendingError, wait=0)
    assert Tracker(lab.ledger, lab.service).collect()[0].billed_seconds == 4
    stop_of(lab, "failed and was billed", wait=0)
    assert len(lab.standin.jobs) == 1
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


@pytest.mark.parametrize(
    ("fault", "pending", "message"),
    [("job_fails", math.inf, "until its bill is final"), ("job_invalid", 0, "as invalid.*1517")],
)
def test_some_failures_are_sent_again_only_once_given_up(lab, fault, pending, message):
    lab.standin.inject(fault)
    lab.standin.pending_metrics = pending
    for _ in range(2):
        stop = stop_of(lab, message)
    assert len(lab.standin.jobs) == 1
    lab.give_up(stop)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_job_that_keeps_timing_out_gets_one_retry(lab):
    lab.standin.inject("job_times_out", times=math.inf)
    stop_of(lab, "timed out")
    first, retry = lab.standin.jobs
    assert lab.standin.billed == first.cost + retry.cost < 8 * 5
    stop_of(lab, "timed out")
    assert len(lab.standin.jobs) == 3
    lab.standin.heal()
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_job_that_is_too_large_is_split_and_its_size_is_remembered(lab):
    lab.standin.max_gates["cz"] = 100
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    refused = [job for job in lab.standin.jobs if job.code == 1520]
    assert len(refused) == 1
    lab.kernel()(lab.X + 0.1)
    assert [job for job in lab.standin.jobs if job.code] == refused


def test_a_job_that_cannot_be_split_is_not_sent_again(lab):
    lab.standin.max_instructions = 1
    for _ in range(2):
        with pytest.raises(ServiceError, match="cannot be split"):
            lab.kernel()(lab.X[:2])
    assert len(lab.standin.jobs) == 1


def test_a_job_longer_than_ibm_allows_is_refused(lab):
    with pytest.raises(InputError, match="stops a job after 10,800 s"):
        QuantumKernel(lab.embedding, IBM("miami", 10**6)).price(lab.X)


@pytest.mark.parametrize("time_fields", [True, False])
def test_an_allocation_is_not_a_limit(lab, time_fields):
    lab.standin.is_limited, lab.standin.quota, lab.standin.time_fields = False, 1, time_fields
    lab.standin.inject("quota_spent", times=math.inf)
    lab.standin.inject("job_slow", polls=12)  # long enough for the wait to look at the usage
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_limit_in_resource_units_holds_at_the_rate_of_the_last_bill(lab):
    standin = lab.standin
    standin.time_fields, standin.units_per_second, standin.pending_metrics = False, 1 / 60, 0
    standin.quota = 1
    stop_of(lab, "resource units left", BudgetError)
    standin.quota = 600
    lab.kernel()(lab.X)
    assert lab.ledger.spent() == standin.billed
    standin.quota = standin.billed + 4
    stop_of(lab, "has 4 s of QPU time left", BudgetError, shots=1000)
    standin.quota += 2
    lab.kernel(shots=1000)(lab.X)


@pytest.mark.parametrize(
    "usage",
    [
        {"usage_limit_reached": False},
        {"usage_limit_seconds": 600},
        {"usage_limit_ru": 10, "usage_consumed_seconds": 5},
        {"usage_limit_seconds": math.nan, "usage_consumed_seconds": 5},
    ],
)
def test_missing_usage_fields_fail_closed(usage):
    with pytest.raises(ServiceError, match="nothing was sent"):
        read_quota(usage)


def test_a_run_of_several_batches_must_fit_the_instance_too(lab):
    lab.standin.quota = 20
    with pytest.raises(BudgetError, match="20 s of QPU time left"):
        lab.backend().require_affordable(lab.kernel().price(lab.X) * 5)


@pytest.mark.parametrize("seed", SEEDS)
def test_faults_mixed_at_random_never_bill_more_than_the_budget(lab, small_jobs, seed):
    """The user runs again after each stop, and gives up whatever a stop offers to."""
    rng, standin = np.random.default_rng(seed), lab.standin
    # Nothing can limit a job that a proxy repeats, and a held one would be awaited for ever.
    for fault in rng.choice(sorted(set(FAULTS) - {"job_held", "submit_repeated"}), 8):
        standin.inject(str(fault), times=int(rng.integers(1, 3)), skip=int(rng.integers(3)))
    is_lagging = rng.random() < 0.5
    standin.inject("listing_lag", times=3 * is_lagging, searches=int(rng.integers(30)))
    standin.dead_qubits = {int(rng.integers(20))} if seed % 2 else set()
    standin.time_fields, standin.pending_metrics = rng.random() < 0.7, int(rng.integers(4))
    budget = float(rng.uniform(15, 50))

    def run_until_done(runs, **options):
        for _ in range(runs):
            try:
                return lab.kernel(**options).estimate(lab.X)
            except (ServiceError, BudgetError, PendingError) as stop:
                with suppress(ServiceError):
                    lab.give_up(stop)
        return None

    run_until_done(6, max_seconds=budget, wait=rng.choice([None, 0]))
    assert standin.fired
    standin.heal()
    assert standin.billed - standin.overrun <= min(budget, lab.ledger.spent()) + 1e-6

    estimate = run_until_done(4, max_seconds=5000)
    exact = QuantumKernel(lab.embedding)(lab.X)
    assert (np.abs(estimate.values - exact) < 5 * estimate.stderr).all()
    if not is_lagging:  # giving up a job that is only late to be listed does pay twice
        lab.assert_right_and_paid_once(estimate)
