"""A few seconds on the device fit the emulator to its hidden errors."""

import time

import numpy as np
import pytest

from qkfail import HE2, BudgetError, InputError, PendingError, Product, QuantumKernel, ServiceError
from qkfail.backends import Shots
from qkfail.kernels import AllPairs, diagnose

X = np.random.default_rng(2).uniform(0, np.pi, (24, 3))
EMBEDDING = HE2(3, 4)


def error_on(backend):
    gram = QuantumKernel(EMBEDDING, backend, AllPairs(repair=None))(X)
    return np.sqrt(np.mean((gram - QuantumKernel(EMBEDDING)(X)) ** 2))


@pytest.mark.parametrize(
    ("chip", "cz", "phase", "readout"),
    [
        (0, 0, 0.02, 1),
        (1, 0.004, 0.04, 1.5),
        (2, 0.01, 0.06, 1),
        (3, 0.02, 0.06, 3),
        (4, 0.035, 0.08, 2),
    ],
)
def test_a_pilot_predicts_the_error_of_a_run_on_a_hidden_chip(lab, chip, cz, phase, readout):
    lab.standin.hide_errors(chip, cz=cz, phase=phase, readout=readout)
    backend = lab.backend(shots=256, twirling=None)
    unaided = error_on(backend.emulated(256))
    found = QuantumKernel(EMBEDDING, backend).pilot(X)
    assert lab.standin.billed < 4
    predicted, true = error_on(backend.emulated(256)), error_on(backend)
    assert predicted == pytest.approx(true, rel=0.25)
    assert cz < 0.02 or unaided != pytest.approx(true, rel=0.25)

    raw = backend.emulated(256).set_params(shots=None, equalize=False)
    diagonal = QuantumKernel(EMBEDDING, raw, AllPairs(repair=None))(X).diagonal()
    assert np.log(diagonal).mean() == pytest.approx(np.log(found.diagonal), rel=0.1)


def test_a_pilot_needs_a_budget_is_paid_once_a_day_and_goes_stale(lab):
    lab.standin.hide_errors(0, cz=0.05)
    with pytest.raises(BudgetError, match="without a budget"):
        lab.kernel(max_seconds=None).pilot(lab.X)
    typical = diagnose(lab.kernel(), lab.X).signal
    lab.standin.hold()
    for points in lab.X, lab.X + 1:
        with pytest.raises(PendingError):
            lab.kernel(wait=0).pilot(points)
    lab.standin.release()
    found = lab.kernel().pilot(lab.X[:1])
    assert lab.kernel(shots=100, max_seconds=None, service=None).pilot(lab.X + 2) == found
    assert len(lab.standin.jobs) == 1
    assert 0 < lab.standin.billed <= lab.ledger.spent()
    assert diagnose(lab.kernel(), lab.X).signal < typical - 0.1
    assert lab.backend("ibm_fez").finding is None

    lab.ledger.update(lab.ledger.records()[0], finished_at=time.time() - 25 * 3600)
    assert diagnose(lab.kernel(), lab.X).signal == typical
    assert lab.kernel().pilot(lab.X).job == lab.standin.jobs[1].id


def test_the_checks_of_a_twirled_run_are_a_pilot_for_any_circuit(lab):
    lab.standin.hide_errors(0, cz=0.05)
    lab.kernel(shots=256)(lab.X)
    assert lab.backend().finding is None
    typical = lab.backend().expected_signal(EMBEDDING.template(3))
    lab.kernel(shots=256, twirling=True)(lab.X)
    assert lab.backend().expected_signal(EMBEDDING.template(3)) < typical / 2
    assert lab.kernel().pilot(lab.X).job == lab.standin.jobs[-1].id == "job00001"


def test_a_pilot_that_finds_nothing_is_not_repeated(lab):
    lab.standin.dead_qubits = set(range(20))
    for _ in range(2):
        with pytest.raises(ServiceError, match="kept no signal"):
            lab.kernel().pilot(lab.X)
    assert len(lab.standin.jobs) == 1


def test_a_pilot_is_refused_where_it_would_show_nothing(lab):
    with pytest.raises(InputError, match="needs an IBM device"):
        QuantumKernel(lab.embedding, Shots()).pilot(lab.X)
    with pytest.raises(InputError, match="at most 16 qubits"):
        QuantumKernel(HE2(17, 1), lab.backend()).pilot(lab.X)
    with pytest.raises(InputError, match="this circuit runs none"):
        QuantumKernel(HE2(2, 1), lab.backend()).pilot(lab.X)  # whose two CZ gates cancel
    assert not lab.standin.jobs


def test_a_run_without_two_qubit_gates_says_nothing_about_them(lab):
    QuantumKernel(Product(2), lab.backend(shots=128, twirling=True))(lab.X)
    assert lab.backend().finding is None


def test_a_pilot_holds_only_for_its_own_repetition_delay(lab):
    usual = lab.kernel().pilot(lab.X)
    assert lab.backend(rep_delay=1e-6).finding is None
    quick = lab.kernel(rep_delay=1e-6).pilot(lab.X)
    assert lab.standin.jobs[1].rep_delay == 1e-6
    assert [lab.backend(rep_delay=delay).finding for delay in (None, 1e-6)] == [usual, quick]


def test_a_rehearsal_runs_the_plan_of_the_device(lab):
    options = {"twirling": False, "dynamical_decoupling": "XX", "equalize": False, "copies": 3}
    settings = lab.backend(**options).emulated(100).get_params()
    assert settings.items() >= (options | {"packed": True, "shots": 100}).items()
