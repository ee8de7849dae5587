import re
from collections import Counter

import numpy as np
import pytest

from qkfail import HE2, QuantumKernel
from qkfail.backends import IBM
from qkfail.backends.devices import jobs
from qkfail.backends.ibm import Ledger, Tracker, tracker
from qkfail.kernels import AllPairs


class Lab:
    """A small experiment on the stand-in, and the checks that every ending must pass."""

    embedding = HE2(2, 2)
    X = np.random.default_rng(0).uniform(0, 2.5, (8, 2))

    def __init__(self, standin, ledger):
        self.standin, self.service, self.ledger = standin, standin.service(), Ledger(ledger)

    def backend(self, device="ibm_small", **options):
        defaults = {"shots": 1024, "max_seconds": 1000, "ledger": self.ledger.path}
        defaults |= {"service": self.service, "twirling": False}  # which is quicker to simulate
        return IBM(device, **defaults | options)

    def kernel(self, **options):
        return QuantumKernel(self.embedding, self.backend(**options), AllPairs(repair=None))

    def give_up(self, stop):
        """Do what a stop's message offers, if it offers to give up any jobs."""
        if offer := re.search("`qkfail jobs cancel (.+?) --ledger .+?`", str(stop)):
            Tracker(self.ledger, self.service).cancel(offer[1].split())

    def paid_pairs(self):
        """How often the service completed each off-diagonal pair, read from the values it got."""
        counts = Counter()
        for job in self.standin.jobs:
            for patch in job.pubs[0].values() if job.status == "Completed" else ():
                if not self.standin.dead_qubits & set(patch.qubits):
                    # The half that uncomputes has the angles negated, and in another order.
                    rows = np.sort(abs(patch.values).reshape(len(patch.values), 2, -1))
                    halves = (frozenset(map(tuple, row)) for row in rows)
                    counts.update(pair for pair in halves if len(pair) == 2)
        return counts

    def assert_right_and_paid_once(self, estimate):
        exact = QuantumKernel(self.embedding)(self.X)
        assert (np.abs(estimate.values - exact) < 5 * estimate.stderr).all()
        assert estimate.stderr.max() < 0.06
        assert list(self.paid_pairs().values()) == [1] * (len(self.X) * (len(self.X) - 1) // 2)
        assert {job.id for job in self.standin.jobs} <= {r.job_id for r in self.ledger.records()}
        assert self.standin.billed <= self.ledger.spent() + 1e-6


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(tracker, "SECOND", 0.001)


@pytest.fixture
def small_jobs(monkeypatch):
    """The lab's matrix then takes three jobs."""
    monkeypatch.setattr(jobs, "_JOB_BINDINGS", 2)


@pytest.fixture
def lab(standin, tmp_path):
    return Lab(standin, tmp_path / "ledger.sqlite")


@pytest.fixture
def saved_account(standin, monkeypatch):
    for name, value in standin.variables.items():
        monkeypatch.setenv(name, value)
