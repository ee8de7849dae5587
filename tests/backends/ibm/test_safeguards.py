"""The budget, the account, the API key and the ledger's format."""

import logging
import math
import pickle
import re
import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from qiskit.circuit import Parameter, QuantumCircuit
from sklearn.model_selection import cross_val_score

from qkfail import HE2, IQP, BudgetError, InputError, KernelSVC, QuantumKernel, ServiceError
from qkfail.backends import IBM, Emulator
from qkfail.backends.ibm import Ledger
from qkfail.backends.paid import ledger
from qkfail.errors import QkfailError
from qkfail.learning import align, alignment_price

X = np.random.default_rng(1).uniform(0, np.pi, (200, 2))


def test_a_price_needs_no_account_and_leaves_no_file(tmp_path):
    points = np.random.default_rng(0).uniform(0, 3, (300, 3))
    fez, miami = (
        QuantumKernel(HE2(6, 3), IBM(name, 100, ledger=tmp_path / "a" / "b", twirling=False)).price(
            points
        )
        for name in ("fez", "ibm_miami")
    )
    assert (fez.circuits, fez.shots) == (45_150, 4_515_000)
    assert 0.026 < fez.seconds / (fez.executions / 100) < 0.029  # CLOPS gives 27 to 29 ms
    assert fez.seconds < fez.pessimistic_seconds
    assert miami.seconds / miami.executions > 0.004
    assert not any(tmp_path.iterdir())


def test_nothing_is_sent_without_a_budget(lab):
    with pytest.raises(BudgetError, match="without a budget") as refusal:
        lab.kernel(max_seconds=None)(lab.X)
    assert not lab.standin.jobs
    lab.kernel(max_seconds=int(re.search(r"to (\d+) or more", str(refusal.value))[1]))(lab.X)


@pytest.mark.parametrize("budget", [12, 40, 200])
def test_a_refusal_comes_first_and_what_it_offers_does_fit(lab, budget):
    with pytest.raises(BudgetError, match="over budget") as refusal:
        lab.kernel(max_seconds=budget)(X)
    assert not lab.standin.jobs
    points = int(re.search(r"all pairs of (\d+) points", str(refusal.value))[1])
    lab.kernel(max_seconds=budget)(X[:points])
    assert budget / 3 < lab.standin.billed <= budget


def test_the_budget_holds_across_threads_and_restarts(lab):
    def measure(start):
        with suppress(BudgetError):
            return lab.kernel(max_seconds=30)(X[start : start + 8])

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(measure, range(0, 96, 8)))
    assert 1 < sum(answer is not None for answer in answers) < 12
    assert lab.standin.billed <= 30
    with pytest.raises(BudgetError, match="billed or reserved"):
        lab.kernel(max_seconds=30)(X[100:120])


def test_parallel_workers_share_the_ledger_and_the_budget(lab, saved_account):
    model, y = KernelSVC(QuantumKernel(lab.embedding, lab.backend())), X[:24, 0] > 1.5
    get_reusable_executor().shutdown()
    try:
        cross_val_score(model, X[:24], y, cv=3, n_jobs=2, error_score="raise")
        assert list(lab.paid_pairs().values()) == [1] * 276
        model.set_params(kernel__backend__max_seconds=lab.ledger.spent() + 2)
        with pytest.raises(BudgetError):
            cross_val_score(model, X[24:48], y, cv=3, n_jobs=2, error_score="raise")
    finally:
        get_reusable_executor().shutdown()


def test_new_rows_obey_a_budget_that_changed_after_the_training_matrix(lab):
    kernel = lab.kernel()
    kernel(lab.X[:3])
    with pytest.raises(BudgetError):
        kernel.set_params(backend__max_seconds=0)(lab.X[3:4], lab.X[:3])
    assert len(lab.standin.jobs) == 1


def test_old_spending_leaves_the_budget(lab, monkeypatch):
    lab.kernel()(lab.X)
    assert lab.ledger.spent() > 0
    monkeypatch.setattr(ledger, "BUDGET_DAYS", 0)
    assert lab.ledger.spent() == 0


def test_what_cannot_work_is_refused_before_anything_is_sent(lab):
    arcsine = QuantumCircuit(1)
    arcsine.ry(Parameter("x").arcsin(), 0)
    cases = {
        "not a finite real number": (arcsine, [[0.5], [2.0]], {}),
        "needs 25 qubits": (HE2(25, 1), lab.X, {}),
        "free of errors": (IQP(8, 8), lab.X, {}),
        "unscaled": (lab.embedding, lab.X / 300, {}),
        "do not fit in one job": (lab.embedding, lab.X, {"shots": 10**7}),
        "shots must be": (lab.embedding, lab.X, {"shots": 0}),
        "twirling must be": (lab.embedding, lab.X, {"twirling": "yes"}),
        "max_seconds must be": (lab.embedding, lab.X, {"max_seconds": math.nan}),
        "choose one of .*ibm_small": (lab.embedding, lab.X, {"device": "ibm_nowhere"}),
        "not one instance of this account: set instance": (lab.embedding, lab.X, {"instance": "x"}),
        "no IBM account is saved: run .*save_account": (lab.embedding, lab.X, {"service": None}),
        "did you mean fez": (
            lab.embedding,
            lab.X,
            {"service": None, "device": "fes", "max_seconds": None},
        ),
    }
    for message, (embedding, points, options) in cases.items():
        with pytest.raises(InputError, match=message):
            QuantumKernel(embedding, lab.backend(**options))(points)
    assert not lab.standin.jobs


def test_an_instance_must_be_chosen_and_may_be_named(lab):
    service = lab.standin.service(instance=None)
    with pytest.raises(InputError, match=f"no instance is chosen.*{lab.standin.instance_name}"):
        lab.kernel(service=service)(lab.X)
    lab.kernel(service=service, instance=lab.standin.instance_name)(lab.X)
    assert lab.ledger.records()[0].instance == lab.standin.instance


def test_a_job_never_goes_to_another_instance_of_the_same_name(lab, monkeypatch):
    other = lab.standin.instance.replace(":open:", ":paid:")
    lab.service.backends("ibm_small")
    # What the client holds after logging in by a name that two instances have.
    monkeypatch.setattr(lab.service, "_saved_instances", [other, lab.standin.instance])
    monkeypatch.setattr(
        lab.service, "_discover_backends_from_instance", lambda _: [("ibm_small", False)]
    )
    with pytest.raises(InputError, match="could go to another one"):
        lab.kernel()(lab.X)


def test_a_saved_account_and_its_mistakes(lab, saved_account, monkeypatch):
    lab.assert_right_and_paid_once(lab.kernel(service=None).estimate(lab.X))
    with pytest.raises(InputError, match="set instance to a name or CRN"):
        lab.kernel(service=None, instance=lab.standin.instance.replace(":a/", ":a/other"))(X[:3])
    monkeypatch.setenv("QISKIT_IBM_TOKEN", "wrong")
    with pytest.raises(ServiceError, match="unreachable, or the saved key is wrong"):
        lab.kernel(service=None)(X[:3])


@pytest.mark.parametrize("fault", ["submit", "poll", "job", "login"])
def test_the_key_appears_nowhere(lab, saved_account, caplog, fault):
    caplog.set_level(logging.DEBUG, "qkfail")
    lab.standin.inject(f"{fault}_echoes_token", times=math.inf)
    with pytest.raises(QkfailError) as error:
        lab.kernel(service=None)(lab.X)
    lab.standin.heal()
    device = lab.service.backend("ibm_small")
    model = KernelSVC(QuantumKernel(lab.embedding, lab.backend(device)))
    model.fit(lab.X, lab.X[:, 0] > 1.2)
    texts = "".join([*traceback.format_exception(error.value), caplog.text, repr(model)]).encode()
    assert (
        lab.standin.token.encode() not in texts + pickle.dumps(model) + lab.ledger.path.read_bytes()
    )
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(lab.X), model.predict(lab.X)
    )


def test_a_client_that_cannot_be_kept_from_resending_is_refused(lab, monkeypatch):
    monkeypatch.setattr(lab.service, "_get_api_clients", lambda: {"changed": object()})
    with pytest.raises(InputError, match="may submit a job twice"):
        lab.kernel()(lab.X)
    assert not lab.standin.jobs


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "upgrade qkfail"),
        ("PRAGMA application_id = 7", "another program"),
    ],
)
def test_another_file_is_refused_and_left_alone(lab, statement, message):
    lab.kernel()(lab.X)
    sqlite3.connect(lab.ledger.path).execute(statement).connection.close()
    before = lab.ledger.path.read_bytes()
    with pytest.raises(InputError, match=message):
        lab.kernel()(X[:3])
    assert lab.ledger.path.read_bytes() == before
    (table := lab.ledger.path.with_name("table.csv")).write_text("x,y\n1,2\n" * 50)
    with pytest.raises(QkfailError, match="not a database"):
        Ledger(table).records()


def test_an_approved_alignment_finishes_even_if_no_bill_comes(lab):
    lab.standin.pending_metrics, options = 10**9, {"steps": 4, "method": "spsa"}
    budget = alignment_price(lab.kernel(), lab.X, **options).pessimistic_seconds
    align(lab.kernel(max_seconds=budget), lab.X, lab.X[:, 0] > 1.2, on_device=True, **options)
    assert lab.ledger.spent() <= budget


def test_a_relative_ledger_stays_the_same_file(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernel = lab.kernel(ledger="here.sqlite")
    kernel(lab.X)
    monkeypatch.chdir(tmp_path.parent)
    assert kernel.price(lab.X).circuits == 0


def test_rows_and_their_training_matrix_are_topped_up_in_one_job(lab):
    QuantumKernel(lab.embedding, lab.backend()).estimate(lab.X[:2], lab.X[2:]).top_up()
    assert len(lab.standin.jobs) == 2


def test_a_simulator_of_a_live_device_pickles_without_the_key(lab):
    kernel = QuantumKernel(lab.embedding, Emulator(lab.service.backend("ibm_small"), seed=0))
    stored = pickle.dumps(kernel)
    assert lab.standin.token.encode() not in stored
    np.testing.assert_array_equal(pickle.loads(stored)(lab.X), kernel(lab.X))
