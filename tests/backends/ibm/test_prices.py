"""Prices against public bills and the ledger's own, the small first job, and dry runs."""

import math

import numpy as np
import pytest

from qkfail import HE2, BudgetError, InputError, PendingError, QuantumKernel, ServiceError
from qkfail.backends import IBM, Emulator, Shots
from qkfail.backends.devices.compilation import compile_for
from qkfail.backends.devices.device import load_device
from qkfail.backends.devices.jobs import JobSize
from qkfail.backends.devices.prices import Tariff, price_of
from qkfail.backends.ibm import Tracker
from qkfail.kernels import Anchors, RandomBases

X = np.random.default_rng(0).uniform(0, np.pi, (1960, 3))
LARGE = {"shots": 8192, "copies": 1}  # the lab's matrix then takes 100 s


class Bare(JobSize):
    """Someone else's job, without our checks."""

    checks = 0


@pytest.mark.parametrize(
    ("circuits", "twirls", "billed"), [(300, 1, 80), (300, 16, 84), (72, 1, 22), (630, 1, 169.1)]
)
def test_public_bills_from_fez_are_near_the_expected_price_and_under_the_worst(
    circuits, twirls, billed
):
    device = load_device("fez")
    patch = compile_for(device, HE2(4, 2).template(4))
    size = Bare(circuits, 1, 1024, False, twirls=twirls)
    size = size if twirls == 1 else Bare(circuits - 2, 1, 1024, False, twirls=twirls)
    assert size.all_bindings == circuits
    price = price_of(size, device, [patch], Tariff())
    assert abs(price.seconds - billed) < 1 + 0.01 * billed
    assert 1.1 * billed < price.pessimistic_seconds < 1.6 * billed


def test_the_papers_kernel_fits_ten_minutes_with_little_overhead():
    price = QuantumKernel(HE2(6, 3), IBM("fez", 576), Anchors(250)).price(X)
    assert price.pessimistic_seconds <= 600
    shots_alone = price.shots / 17 * 250e-6  # Fez takes 17 copies
    assert price.seconds < 1.25 * shots_alone
    for shots, overhead in (128, 1.4), (400, 1.25):
        price = QuantumKernel(HE2(6, 3), IBM("fez", shots), RandomBases(51, 250)).price(X)
        assert price.seconds < overhead * price.shots / 17 * 250e-6


def test_a_large_first_run_starts_with_a_small_job_at_the_quoted_price(lab, caplog):
    caplog.set_level("INFO", "qkfail")
    kernel = lab.kernel(**LARGE)
    price = kernel.price(lab.X)
    lab.assert_right_and_paid_once(kernel.estimate(lab.X))
    assert "first job was billed" in caplog.text
    assert "failed" not in caplog.text
    first, *rest = lab.standin.jobs
    assert 10 < first.billed < 20 < rest[0].billed
    assert (len(lab.standin.jobs), lab.standin.executions) == (price.jobs, price.executions)
    assert kernel.price(lab.X + 0.1).jobs == price.jobs - 1  # the device is tried now
    assert lab.kernel(**LARGE, twirling=True).price(lab.X).jobs == price.jobs


def test_without_waiting_each_run_takes_one_step(lab):
    kernel = lab.kernel(**LARGE, wait=0)
    price = kernel.price(lab.X)
    lab.standin.hold()
    for _ in range(2):
        with pytest.raises(PendingError, match=r"small first job.*again to go on"):
            kernel(lab.X)
    assert len(lab.standin.jobs) == 1
    assert kernel.price(lab.X).jobs == price.jobs - 1
    lab.standin.release(*lab.standin.jobs)
    with pytest.raises(PendingError, match="1 of 1 jobs are still at IBM"):
        kernel(lab.X)
    lab.standin.release()
    lab.assert_right_and_paid_once(kernel.estimate(lab.X))


def test_a_dear_first_bill_stops_a_run_that_no_longer_fits(lab):
    lab.standin.bill_factor = 1.4
    price = lab.kernel(**LARGE).price(lab.X)
    lab.standin.hold()
    with pytest.raises(PendingError):
        lab.kernel(**LARGE, wait=0)(lab.X)
    lab.standin.release()
    with pytest.raises(BudgetError, match=r"over budget.*1\.5 times"):
        lab.kernel(**LARGE, max_seconds=price.pessimistic_seconds)(lab.X)
    assert len(lab.standin.jobs) == 1
    rest = lab.kernel(**LARGE).price(lab.X)
    lab.assert_right_and_paid_once(lab.kernel(**LARGE).estimate(lab.X))
    assert lab.standin.jobs[1].billed == pytest.approx(rest.seconds, rel=0.1)


def test_a_first_job_with_little_signal_stops_the_run_once(lab):
    lab.standin.hide_errors(0, cz=0.07)
    kernel = lab.kernel(**LARGE).set_params(embedding=HE2(3, 4))
    with pytest.raises(ServiceError, match=r"first job kept .* of its signal"):
        kernel(lab.X)
    assert len(lab.standin.jobs) == 1
    kernel(lab.X)
    assert len(lab.standin.jobs) == 2


def test_a_first_job_without_a_living_patch_stops_the_run(lab):
    lab.standin.dead_qubits = set(range(20))
    with pytest.raises(ServiceError, match=r"first job kept 0\.0% of its signal"):
        lab.kernel(**LARGE)(lab.X)
    assert len(lab.standin.jobs) == 1


@pytest.mark.parametrize("fault", ["job_fails", "bill_garbled", "submit_5xx_after", "no bill"])
def test_trouble_with_the_first_job_does_not_hold_up_the_rest(lab, fault):
    if fault == "no bill":
        lab.standin.pending_metrics = math.inf
    else:
        lab.standin.inject(fault)
    lab.assert_right_and_paid_once(lab.kernel(**LARGE).estimate(lab.X))
    assert [job.status for job in lab.standin.jobs].count("Completed") == 2


@pytest.mark.parametrize(
    ("bills", "factor"),
    [
        ([1.0], 1),
        ([1.3], 1.3),
        ([1.0, 1.3], 1),
        ([1.0, 1.3, 1.3], 1.3),
        ([0.7], 1),
        ([0.7, 0.7], 0.7),
        ([0.7, 0.7, 0.7, 0.01], 0.7),
        ([0.01, 0.01], 0.5),
    ],
    ids=str,
)
def test_prices_follow_the_ledgers_bills_but_not_one_odd_one(lab, bills, factor):
    standin, kernel = lab.standin, lab.kernel(shots=10_000, copies=1)
    standin.pending_metrics, standin.bills_whole_seconds, standin.simulate = 0, True, False
    before = kernel.price(lab.X[:3])
    for number, bill in enumerate(bills):
        standin.bill_factor = bill
        with pytest.raises(PendingError):
            standin.hold()
            kernel.set_params(backend__wait=0)(lab.X[:3] + number + 1)
        standin.release()
        Tracker(lab.ledger, lab.service).collect()
    after = kernel.price(lab.X[:3])
    assert (after.seconds - 2) / (before.seconds - 2) == pytest.approx(factor)
    assert after.pessimistic_seconds > 1.09 * after.seconds
    assert lab.backend(twirling=True).tariff.factor == lab.backend("ibm_fez").tariff.factor == 1


def test_a_shorter_repetition_delay_is_sent_priced_and_kept_apart(lab):
    usual, quick = (lab.kernel(rep_delay=delay, shots=8192) for delay in (None, 50e-6))
    price = quick.price(lab.X)
    assert price.seconds - 2 < 0.25 * (usual.price(lab.X).seconds - 2)
    lab.assert_right_and_paid_once(quick.estimate(lab.X))
    (job,) = lab.standin.jobs
    assert (job.rep_delay, job.billed) == (50e-6, pytest.approx(price.seconds, rel=0.02))
    assert usual.price(lab.X).circuits == 36
    for delay, message in (100, "from 0 to 0.0005 seconds"), (-1e-6, "from 0"), ("x", "number"):
        with pytest.raises(InputError, match=f"rep_delay must be .*{message}"):
            lab.kernel(rep_delay=delay)(lab.X)


def test_a_dry_run_gives_ibms_own_figure_and_leaves_no_trace(lab, small_jobs):
    standin = lab.standin
    standin.plan, standin.bill_factor = "Premium", 1.1
    kernel = lab.kernel(service=standin.service(), max_seconds=None, copies=2)
    standin.inject("submit_429")
    found = kernel.dry_run(lab.X)
    assert found.jobs == kernel.price(lab.X).jobs > found.checked == len(standin.jobs)
    assert (standin.dry_runs, lab.ledger.path.exists()) == (standin.jobs, False)
    kernel.set_params(backend__max_seconds=1000)(lab.X)
    assert (found.seconds, found.units) == pytest.approx((standin.billed, standin.billed / 2))
    assert kernel.dry_run(lab.X).jobs == 0

    standin.max_instructions = 1
    with pytest.raises(ServiceError, match=r"dry run \w+ failed .*1520"):
        kernel.dry_run(lab.X + 1)


def test_a_dry_run_is_refused_where_there_is_none(lab):
    with pytest.raises(InputError, match="Flex, Premium and On-Prem"):
        lab.kernel().dry_run(lab.X)
    assert not lab.standin.jobs
    for backend in Shots(), Emulator("fez"):
        with pytest.raises(InputError, match="needs an IBM device"):
            QuantumKernel(lab.embedding, backend).dry_run(lab.X)
