"""What a job holds, and what is said about results that come from several."""

import logging
import time

import numpy as np
import pytest
from qiskit.circuit import ParameterExpression, ParameterVector, QuantumCircuit

from qkfail import HE2, IQP, PendingError, QuantumKernel
from qkfail.backends.devices import jobs
from qkfail.backends.devices.compilation import pack
from qkfail.backends.devices.device import load_device
from qkfail.kernels import AllPairs, BitFlips


def test_only_plain_angles_are_sent(lab):
    (x, y), circuit = ParameterVector("x", 2), QuantumCircuit(2)
    circuit.ry((x * y).sin(), 0)
    circuit.rx(x - (y - 1), 1)
    circuit.cry(x - y - 1, 0, 1)
    lab.standin.hold()
    kernel = QuantumKernel(circuit, lab.backend(wait=0), AllPairs(repair=None))
    with pytest.raises(PendingError):
        kernel(lab.X)
    steps = [step for item in lab.standin.jobs[0].program.items for step in item.circuit.data]
    angles = [a for step in steps for a in step.params if isinstance(a, ParameterExpression)]
    assert angles
    assert all(angle.is_symbol() for angle in angles)
    lab.standin.release()
    estimate = kernel.estimate(lab.X)
    assert (np.abs(estimate.values - QuantumKernel(circuit)(lab.X)) < 5 * estimate.stderr).all()


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, "cz"),
        ({"dynamical_decoupling": True}, "instructions"),
        ({"twirling": True}, "instructions"),
        ({"twirling": True, "dynamical_decoupling": True}, "rz"),
    ],
    ids=str,
)
def test_jobs_fit_the_limits_as_the_clients_own_program_counts(lab, monkeypatch, options, limit):
    """With limits so low that a small matrix takes several jobs."""
    scale = {"cz": 4e-5, "instructions": 2e-3 if "twirling" in options else 2e-4, "rz": 1.4e-3}[
        limit
    ]
    if limit == "instructions":
        lab.standin.max_instructions *= scale
        monkeypatch.setattr(jobs, "_MAX_INSTRUCTIONS", lab.standin.max_instructions)
    else:
        lab.standin.max_gates = {name: n * scale for name, n in lab.standin.max_gates.items()}
        monkeypatch.setattr(jobs, "_MAX_GATES", jobs._MAX_GATES * scale)
    lab.standin.hold()
    with pytest.raises(PendingError):
        QuantumKernel(IQP(3, 1), lab.backend(copies=1, wait=0, **options))(lab.X)
    most = lab.standin.max_gates | {"instructions": lab.standin.max_instructions}
    shares = [max(job.load[name] / most[name] for name in most) for job in lab.standin.jobs]
    assert len(shares) > 1
    assert 0.3 < max(shares) <= 1


@pytest.mark.parametrize("scheme", [None, AllPairs(None), AllPairs("floor", "split"), BitFlips(1)])
def test_identical_points_cost_nothing(lab, scheme):
    backend, same = lab.backend(service=None, max_seconds=None), lab.X[[0, 0, 0]]
    kernel = QuantumKernel(lab.embedding, backend, scheme)
    assert kernel.price(same).jobs == 0
    np.testing.assert_allclose(kernel.estimate(same).top_up().values, np.ones((3, 3)))
    np.testing.assert_allclose(kernel(same[:1], same), np.ones((1, 3)))


def test_reused_results_are_dated_once_and_an_unchanged_device_gives_no_warning(lab, caplog):
    caplog.set_level(logging.INFO, "qkfail")
    QuantumKernel(lab.embedding, lab.backend())(lab.X[:2])
    assert "Reusing" not in caplog.text
    lab.ledger.update(lab.ledger.records()[0], sent_at=time.mktime((2026, 3, 4, 12, 0, 0, 0, 0, 0)))
    lab.standin.devices["ibm_small"].set_readout(0, 0.012, 0.011)  # a routine recalibration
    QuantumKernel(lab.embedding, lab.backend())(lab.X)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["Reusing results from the ledger, of jobs sent on 2026-03-04"]


@pytest.mark.parametrize("change", ["readout", "gates"])
def test_new_rows_on_a_device_that_has_changed_get_one_warning(lab, caplog, change):
    kernel, chip = QuantumKernel(lab.embedding, lab.backend()), lab.standin.devices["ibm_small"]
    kernel(lab.X[:5])
    for qubits in chip.couplers:
        if change == "gates":
            chip.set_gate_error("cz", qubits, 0.05)
        else:
            chip.set_readout(qubits[0], 0.005, 0.08)
    for _ in range(2):
        kernel(lab.X[5:], lab.X[:5])
    assert caplog.text.count("span calibrations of ibm_small that differ") == 1
    assert ("diagonal circuits" if change == "gates" else "of 1s were misread") in caplog.text


def test_what_the_calibration_leaves_out_is_not_taken_for_perfect(standin):
    chip = standin.devices["ibm_small"]
    flag = {"name": "operational", "value": 0, "unit": "", "date": "2027-01-01T00:00:00Z"}
    chip.properties["qubits"][3].append(flag)
    for gate in chip.properties["gates"]:
        if set(gate["qubits"]) == {10, 11}:
            gate["parameters"] = [p for p in gate["parameters"] if p["name"] != "gate_error"]
    device = load_device(standin.service().backend("ibm_small"))
    known = [e for (name, at), e in chip.gate_errors().items() if name == "cz" and 3 not in at]
    assert device.gates["cz", (10, 11)].error == max(error for error in known if error < 1)
    assert all(3 not in patch.qubits for patch in pack(device, HE2(1, 2).template(1)))
