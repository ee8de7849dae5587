import os
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import zz_feature_map
from qiskit.providers import QiskitBackendNotFoundError
from qiskit.quantum_info import DensityMatrix, Kraus, Statevector, pauli_basis
from qiskit_ibm_runtime import Batch, QiskitRuntimeService
from qiskit_ibm_runtime.accounts import AccountNotFoundError, InvalidAccountError
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import (
    IBMInputValueError,
    IBMRuntimeError,
    RuntimeInvalidStateError,
    RuntimeJobFailureError,
    RuntimeJobMaxTimeoutError,
)
from qiskit_ibm_runtime.executor_sampler import Sampler
from standin import guard
from standin.hidden import HiddenErrors

PATCHES = {"a": (2, 1, 3), "b": (9, 10, 11)}
LINKS = {"a": ((1, 2), (3, 2)), "b": ((9, 10), (10, 11))}
ROWS = np.random.default_rng(0).uniform(-3, 3, (4, 6))


def add_patch(circuit, name, place=lambda qubit: qubit):
    """Lopsided gates, with plain, linear and non-linear angles. Gives the parameters."""
    x, y, z = parameters = [Parameter(f"{name}{number}") for number in (1, 2, 10)]
    layers = ((x, y + np.pi, 0.4), (x * z, 0.3 - 2 * z + y, z.sin()), (1.1, -x, y))
    for angles, link in zip(layers, (*LINKS[name], None), strict=True):
        for qubit, angle in zip(map(place, PATCHES[name]), angles, strict=True):
            circuit.sx(qubit)
            circuit.rz(angle, qubit)
            circuit.sx(qubit)
        if link:
            circuit.cz(*map(place, link))
            circuit.barrier()
    circuit.x(place(PATCHES[name][0]))
    return parameters


def measure(circuit):
    for name, qubits in PATCHES.items():
        circuit.add_register(register := ClassicalRegister(len(qubits), name))
        circuit.measure(qubits, register)
    return circuit


def packed():
    circuit = QuantumCircuit(20)
    parameters = add_patch(circuit, "a") + add_patch(circuit, "b")
    return measure(circuit), {tuple(parameters): ROWS}


def calibration():
    circuit, angle, qubits = QuantumCircuit(20), Parameter("t"), [*PATCHES["a"], *PATCHES["b"]]
    circuit.sx(qubits)
    circuit.rz(angle, qubits)
    circuit.sx(qubits)
    return measure(circuit), {angle: [np.pi, 0.0]}


def exact(name):
    circuit = QuantumCircuit(3)
    parameters = add_patch(circuit, name, PATCHES[name].index)
    rows = ROWS[:, :3] if name == "a" else ROWS[:, 3:]
    bound = (circuit.assign_parameters(dict(zip(parameters, row, strict=True))) for row in rows)
    return np.array([Statevector(one).probabilities() for one in bound])


def pauli_noise(qubits, infidelity, z_share=0):
    """The channel with this average infidelity, of which `z_share` is Z errors alone."""
    paulis = pauli_basis(qubits)[1:]
    is_z = ~paulis.x.any(axis=1)
    chances = (1 - z_share) / len(paulis) + z_share * is_z / is_z.sum()
    chances *= infidelity * (1 + 0.5**qubits)
    errors = [np.sqrt(c) * pauli.to_matrix() for c, pauli in zip(chances, paulis, strict=True)]
    return Kraus([np.sqrt(1 - chances.sum()) * np.eye(2**qubits), *errors])


def with_hidden_errors(standin, circuit, qubits, twirled=False):
    """Qiskit's probabilities for a bound circuit on these qubits, before readout."""
    calibrated = standin.devices["ibm_small"].gate_errors()
    state = DensityMatrix.from_label("0" * len(qubits))
    for step in circuit.data:
        on = tuple(circuit.find_bit(qubit).index for qubit in step.qubits)
        if step.name in ("barrier", "measure") or on[0] not in qubits:
            continue
        places = [qubits.index(qubit) for qubit in on]
        channels = [step.operation, pauli_noise(len(on), calibrated[step.name, on])]
        if step.name == "cz":
            extra, phases = standin.hidden.on(*on), QuantumCircuit(2)
            phases.rz(extra.phases[on[0]], 0)
            phases.rz(extra.phases[on[1]], 1)
            phases.rzz(extra.zz, 0, 1)
            if twirled:
                paulis, unitary = pauli_basis(2).to_matrix(array=True), Kraus(phases).data[0]
                phases = Kraus([pauli @ unitary @ pauli / 4 for pauli in paulis])
            channels += [phases, pauli_noise(2, extra.error, extra.z_share)]
        for channel in channels:
            state = state.evolve(channel, places)
    return state.probabilities()


def frequencies(bits):
    return (bits.array == np.arange(8)).mean(axis=1)


def set_readout(standin, e0, e1):
    for qubit in range(20):
        standin.devices["ibm_small"].set_readout(qubit, e0, e1)


@pytest.fixture
def backend(standin):
    return standin.service().backend("ibm_small")


def send(mode, pubs=None, shots=100, tags=(), dry_run=False, **options):
    options["environment"] = {"job_tags": list(tags)}
    return Sampler(mode, options).run(pubs or [packed()], shots=shots, dry_run=dry_run)


# The guard is tested with audit events alone: nothing here opens a socket to these addresses.
@pytest.mark.parametrize(
    "event",
    [
        ("socket.getaddrinfo", "service.invalid", 443, 0, 0, 0),
        ("socket.getaddrinfo", b"localhost.invalid", 443, 0, 0, 0),
        ("socket.gethostbyname", "127.0.0.1.invalid"),
        ("socket.gethostbyaddr", "192.0.2.1"),
        ("socket.getnameinfo", ("192.0.2.1", 443)),
        ("socket.connect", None, ("192.0.2.1", 443)),
        ("socket.connect", None, ("2001:db8::1", 443, 0, 0)),
        ("socket.sendto", None, ("192.0.2.1", 53)),
        ("subprocess.Popen", sys.executable, [], None, {"PATH": ""}),
    ],
)
def test_guard_refuses(event):
    with pytest.raises(guard.NetworkRefused):
        sys.audit(*event)
    assert guard.refused.pop()


@pytest.mark.parametrize("address", [("127.0.0.1", 1), ("::1", 1, 0, 0), ("localhost", 1), "/a"])
def test_guard_allows_this_machine(address):
    assert guard.objection("socket.connect", (None, address)) is None


def test_guard_holds_in_subprocesses_and_workers():
    event = ("socket.connect", None, ("192.0.2.1", 443))
    code = f"import sys; sys.audit{event}"
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "NetworkRefused" in child.stderr

    def refusal():
        try:
            sys.audit(*event)
        except RuntimeError as error:
            return str(error)

    assert "refused" in joblib.Parallel(n_jobs=2)([joblib.delayed(refusal)()])[0]


def test_no_account_or_ledger_is_inherited(tmp_path_factory):
    assert Path.home().is_relative_to(tmp_path_factory.getbasetemp())
    assert Path(os.environ["QKFAIL_LEDGER"]).parent == Path.home()
    with pytest.raises(AccountNotFoundError):
        QiskitRuntimeService()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dynamical_decoupling": {"enable": True, "sequence_type": "XY4"}},
        {"twirling": {"enable_gates": True, "enable_measure": True, "num_randomizations": 8}},
        {
            "twirling": {"enable_measure": True, "num_randomizations": 8},
            "dynamical_decoupling": {"enable": True},
        },
    ],
)
def test_patches_follow_the_statevector(standin, backend, options):
    standin.gate_noise = False
    set_readout(standin, 0, 0)
    result = send(backend, [packed(), calibration()], shots=40_000, **options).result()
    (job,) = standin.jobs
    for name, values in zip(PATCHES, np.hsplit(ROWS, 2), strict=True):
        assert frequencies(result[0].data[name]) == pytest.approx(exact(name), abs=0.01)
        assert frequencies(result[1].data[name])[[0, 1], [0, 7]].tolist() == [1, 1]
        record = job.pubs[0][name]
        assert (record.qubits, record.cz) == (PATCHES[name], 2)
        assert record.names == (f"{name}1", f"{name}2", f"{name}10")
        assert np.array_equal(record.values, values)
        assert job.pubs[1][name].values.tolist() == [[np.pi], [0]]
    assert standin.executions == 6 * 40_000


@pytest.mark.parametrize("simulate", [True, False])
def test_each_qubit_has_its_own_readout_errors(standin, backend, simulate):
    standin.simulate, standin.gate_noise = simulate, False
    for rates in ([[0.02, 0.1], [0.2, 0.05], [0, 0.3]], [[0.1, 0], [0, 0.15], [0.25, 0.1]]):
        for qubit, (e0, e1) in zip(PATCHES["a"], rates, strict=True):
            standin.devices["ibm_small"].set_readout(qubit, e0, e1)
        bits = send(backend, [calibration()], shots=40_000).result()[0].data["a"]
        ones = bits.to_bool_array(order="little").mean(axis=1)
        assert pytest.approx(np.array(rates), abs=0.01) == np.array([ones[0], 1 - ones[1]]).T


def test_gate_noise_and_dead_qubits(standin, backend):
    set_readout(standin, 0, 0)
    standin.devices["ibm_small"].set_gate_error("cz", (2, 1), 0.3)
    standin.dead_qubits = {10}
    data = send(backend, shots=40_000).result()[0].data
    assert frequencies(data["a"]) == pytest.approx(0.6 * exact("a") + 0.4 / 8, abs=0.015)
    assert frequencies(data["b"]) == pytest.approx(1 / 8, abs=0.01)


@pytest.mark.parametrize("z_share", [0, 0.8])
def test_hidden_errors_follow_qiskits_density_matrix(standin, backend, z_share):
    set_readout(standin, 0, 0)
    standin.devices["ibm_small"].set_gate_error("cz", (2, 1), 0.1)
    standin.devices["ibm_small"].set_gate_error("sx", (10,), 0.03)
    standin.hide_errors(1, cz=0.1, phase=0.5, zz=0.4, z_share=z_share)
    (circuit, values), shots = packed(), 200_000
    data = send(backend, [(circuit, values)], shots).result()[0].data
    (parameters,) = values
    bound = [circuit.assign_parameters(dict(zip(parameters, row, strict=True))) for row in ROWS]
    for name, qubits in PATCHES.items():
        expected = np.array([with_hidden_errors(standin, one, qubits) for one in bound])
        assert (abs(frequencies(data[name]) - expected) < 4 * np.sqrt(expected / shots)).all()
        assert abs(expected - exact(name)).max() > 0.05


def echo(qubits, repeats):
    """CZ gates that cancel, so that phases add up, between two pulses on each qubit."""
    circuit = QuantumCircuit(20, len(qubits))
    circuit.sx(qubits)
    for _ in range(2 * repeats):
        circuit.cz(qubits[:-1], qubits[1:])
    circuit.sx(qubits)
    circuit.measure(qubits, range(len(qubits)))
    return circuit


def test_hidden_errors_on_six_qubits_with_independent_shots(standin, backend):
    set_readout(standin, 0, 0)
    standin.hide_errors(2)
    qubits = [4, 5, 6, 7, 8, 9]
    circuit = echo(qubits, 3)
    circuit.rz(angle := Parameter("t"), 0)  # only to have rows
    bits = send(backend, [(circuit, {angle: np.zeros(400)})], 64).result()[0].data.c
    expected = with_hidden_errors(standin, echo(qubits, 3), qubits)
    found = (bits.array == np.arange(64)).mean(axis=1)
    assert found.mean(axis=0) == pytest.approx(expected, abs=0.008)
    assert found[:, -1].var() == pytest.approx(expected[-1] * (1 - expected[-1]) / 64, rel=0.2)


def test_the_clients_twirls_turn_hidden_phases_into_pauli_noise(standin, backend):
    set_readout(standin, 0, 0)
    qubits = [1, 2, 3]
    standin.hide_errors(3, phase=0.2)
    circuit, twirling = echo(qubits, 3), {"enable_gates": True, "num_randomizations": 2048}
    bits = send(backend, [circuit], 2048 * 16, twirling=twirling).result()[0].data.c
    plain, twirled = (with_hidden_errors(standin, circuit, qubits, t) for t in (False, True))
    assert (bits.array == np.arange(8)).mean(axis=0) == pytest.approx(twirled, abs=0.02)
    assert abs(plain - twirled).max() > 0.2


def test_hidden_errors_have_the_sizes_asked_for_and_differ_between_chips():
    couplers = [HiddenErrors(0).on(qubit, qubit + 1) for qubit in range(1000)]
    errors = [coupler.error for coupler in couplers]
    phases = np.array([list(coupler.phases.values()) for coupler in couplers])
    assert (np.mean(errors), np.std(errors)) == pytest.approx((0.01, 0.003), rel=0.1)
    assert np.cov(phases.T) == pytest.approx(0.06**2 * np.eye(2), abs=4e-4)
    assert np.std([coupler.zz for coupler in couplers]) == pytest.approx(0.01, rel=0.1)
    assert HiddenErrors(0).on(1, 0) == couplers[0] != HiddenErrors(1).on(0, 1)


def test_hidden_readout_errors_are_not_published(standin):
    set_readout(standin, 0.02, 0.05)
    standin.hide_errors(0, readout=3)
    backend = standin.service().backend("ibm_small")
    bits = send(backend, [calibration()], shots=40_000).result()[0].data["a"]
    assert bits.to_bool_array().mean(axis=(1, 2)) == pytest.approx([0.06, 0.85], abs=0.005)
    assert backend.properties().readout_error(1) == pytest.approx(0.035)


@pytest.mark.parametrize("twirled", [False, True])
def test_a_patch_too_wide_to_simulate_reads_zeros(standin, backend, twirled):
    set_readout(standin, 0, 0)
    circuit = QuantumCircuit(20)
    for pair in backend.coupling_map:
        circuit.cz(*pair)
    circuit.measure_all()
    bits = send(backend, [circuit], 128, twirling={"enable_measure": twirled}).result()[0].data.meas
    assert bits.get_counts() == {"0" * 20: 128}
    assert not standin.jobs[0].pubs[0]["meas"].simulated


def test_login_checks_token_and_instance(standin):
    assert {b.name: b.num_qubits for b in standin.service().backends()} == {
        "ibm_fez": 156,
        "ibm_small": 20,
    }
    with pytest.raises(InvalidAccountError):
        standin.service(token="wrong")
    with pytest.raises(IBMInputValueError):
        standin.service(instance=standin.instance.replace("open", "other"))


def test_a_plain_client_in_a_subprocess_logs_in_and_can_be_killed(standin, tmp_path):
    code = "import qiskit_ibm_runtime as q; q.QiskitRuntimeService({}).usage()"
    subprocess.run([sys.executable, "-c", code.format("")], env=standin.environment, check=True)
    standin.on("GET", "/instances/usage", lambda: child.kill(), when="after")
    child = subprocess.Popen(
        [sys.executable, "-c", code.format(f"instance={standin.instance_name!r}")],
        env=standin.save_account(tmp_path, instance=None),
    )
    assert child.wait(60) != 0
    assert standin.requests.count(("GET", "/instances/usage")) == 2


def test_billing_cap_and_quota(standin, backend):
    job = send(backend, shots=1000)
    assert job.usage() == 0
    assert job.usage() == standin.billed == pytest.approx(2 + 4000 * 252e-6, abs=0.005)
    with pytest.raises(RuntimeJobMaxTimeoutError):
        send(backend, shots=1000, max_execution_time=3).result()
    assert (standin.jobs[1].billed, standin.executions) == (3, 4000)
    standin.quota = 6
    with pytest.warns(UserWarning, match="usage limit"):
        job = send(backend)
    assert job.status() == "QUEUED"
    standin.quota = 600
    assert job.status() == "DONE"


@pytest.mark.parametrize(
    ("qubits", "layers", "circuits", "twirls", "seconds"),
    [
        (4, 2, 300, 0, pytest.approx(80, abs=1)),
        (4, 2, 300, 16, pytest.approx(84, abs=1)),
        (4, 2, 72, 0, pytest.approx(22, abs=1.5)),  # The circuits of this job are a guess.
        (15, 1, 630, 0, pytest.approx(169.1, abs=1)),
    ],
)
def test_bills_match_public_jobs(standin, backend, qubits, layers, circuits, twirls, seconds):
    standin.simulate = False
    half = zz_feature_map(qubits, layers, entanglement="linear")
    circuit = half.compose(half.assign_parameters(np.ones(qubits)).inverse())
    circuit.measure_all()
    circuit = transpile(circuit, backend, initial_layout=range(qubits), optimization_level=1)
    # Twirls of the measurement alone are as many bindings, and much quicker to draw.
    twirling = {"enable_measure": True, "num_randomizations": twirls} if twirls else {}
    send(backend, [(circuit, np.zeros((circuits, qubits)))], 1024, twirling=twirling)
    assert standin.billed == seconds


def test_repetition_delay_and_dearer_devices(standin, backend):
    def bill(**options):
        send(backend, shots=1000, **options).result()
        return standin.jobs[-1].billed

    usual = bill()
    for delay in (0, 100e-6, 500e-6):
        extra = bill(execution={"rep_delay": delay}) - usual
        assert extra == pytest.approx(4000 * (delay - 250e-6))
    with pytest.raises(RuntimeJobFailureError, match="rep_delay"):
        bill(execution={"rep_delay": 501e-6})
    assert standin.jobs[-1].billed == 0
    standin.seconds_per_binding += 0.1
    standin.bill_factor = 2
    assert bill() == pytest.approx(2 * (usual + 0.4))
    standin.bills_whole_seconds = True
    assert bill() == 7


@pytest.mark.parametrize("mode", [lambda backend: backend, Batch], ids=["job", "batch"])
def test_a_dry_run_is_free_and_reports_the_real_usage(standin, mode):
    standin.plan, standin.pending_metrics = "Premium", 0
    service = standin.service()
    backend, options = service.backend("ibm_small"), {"twirling": {"enable_gates": True}}
    dry = send(mode(backend), shots=4096, dry_run=True, **options)
    assert frequencies(dry.result()[0].data["a"]) == pytest.approx(1 / 8, abs=0.025)
    assert (dry.backend().name, dry.backend().is_mock) == ("mock_small", True)
    assert standin.billed == standin.executions == service.usage()["usage_consumed_seconds"] == 0
    real = send(backend, shots=4096, **options)
    assert dry.usage() == real.usage() == standin.billed > 6
    assert [job.job_id() for job in service.jobs()] == [real.job_id()]
    assert len(service.jobs(include_mocks=True)) == 2
    assert [device.name for device in service.backends()] == ["ibm_fez", "ibm_small"]
    standin.quota, standin.max_executions = 1, 399
    with pytest.warns(UserWarning, match="usage limit"):
        dry = send(backend, dry_run=True)
    with pytest.raises(RuntimeJobFailureError, match="system limit"):
        dry.result()
    assert len(standin.dry_runs) == 2


@pytest.mark.parametrize("plan", ["Open", "Pay-As-You-Go"])
def test_other_plans_have_no_dry_run(standin, plan):
    standin.plan = plan
    service = standin.service()
    with pytest.raises(QiskitBackendNotFoundError, match="dry_run"):
        send(service.backend("ibm_small"), dry_run=True)
    assert (standin.jobs, service.instances()[0]["plan"]) == ([], plan.lower())


@pytest.mark.parametrize(
    ("gate", "arguments", "shots", "reason"),
    [
        ("h", [0], 1, "h on qubits"),
        ("cz", [0, 2], 1, "cz on qubits"),
        ("rz", [np.nan, 0], 1, "not finite"),
        ("x", [0], 10_000_001, "system limit"),
    ],
)
def test_limits(standin, backend, gate, arguments, shots, reason):
    circuit = QuantumCircuit(20)
    getattr(circuit, gate)(*arguments)
    with pytest.raises(RuntimeJobFailureError, match=reason):
        send(backend, [measure(circuit)], shots).result()
    assert standin.billed == 0


def test_listing_pages_filters_and_lags(standin, backend):
    standin.inject("listing_lag", skip=21)
    names = [send(backend, tags=["run", f"n{n}"]).job_id() for n in range(22)][::-1]
    for expected in (names[1:], names):
        found = backend.service.jobs(limit=None, job_tags=["run", "n21"])
        assert [job.job_id() for job in found] == expected[: len(expected) - 21]
    assert [job.job_id() for job in backend.service.jobs(limit=None, job_tags=["run"])] == names


@pytest.mark.parametrize(
    ("fault", "accepted"),
    [
        ("submit_dropped_before", 0),
        ("submit_dropped_after", 1),
        ("submit_429", 0),
        ("submit_409", 0),
        ("submit_echoes_token", 0),
    ],
)
def test_failed_submission(standin, backend, fault, accepted):
    standin.inject(fault)
    with pytest.raises(IBMRuntimeError) as caught:
        send(backend)
    assert (standin.token in str(caught.value)) == (fault == "submit_echoes_token")
    assert (len(standin.jobs), standin.fired) == (accepted, [fault])
    assert send(backend).status() == "DONE"


@pytest.mark.parametrize(("fault", "paid"), [("submit_5xx_before", 1), ("submit_5xx_after", 2)])
def test_the_client_repeats_a_submission_after_5xx(standin, backend, fault, paid):
    standin.inject(fault)
    send(backend)
    assert standin.executions == paid * 400


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("job_fails", RuntimeJobFailureError),
        ("job_times_out", RuntimeJobMaxTimeoutError),
        ("job_cancelled", RuntimeInvalidStateError),
        ("batch_expires", RuntimeJobFailureError),
        ("poll_429", RequestsApiError),
    ],
)
def test_failed_job(standin, backend, fault, error):
    standin.inject(fault)
    with pytest.raises(error):
        send(Batch(backend), max_execution_time=10).result()


def test_held_jobs_cancel_and_expire(standin, backend):
    standin.hold()
    batch = Batch(backend)
    jobs = [send(batch) for _ in range(3)]
    jobs[0].cancel()
    standin.release(standin.jobs[2])
    assert [job.status() for job in jobs] == ["CANCELLED", "QUEUED", "DONE"]
    with pytest.raises(RuntimeInvalidStateError):
        jobs[2].cancel()
    standin.expire_batches()
    assert jobs[1].status() == "ERROR"
    with pytest.raises(IBMRuntimeError, match="closed"):
        send(batch)


def test_reverse_order(standin, backend):
    standin.inject("reverse_order", times=3)
    jobs = [send(backend) for _ in range(3)]
    assert [[job.done() for job in jobs] for _ in range(3)] == [
        [False, False, True],
        [False, True, True],
        [True, True, True],
    ]


def test_damaged_results(standin, backend):
    def shapes():
        return {name: bits.array.shape[:2] for name, bits in job.result()[0].data.items()}

    job = send(backend)
    for fault in ("fewer_shots", "fewer_rows", "missing_register", "empty_body", "garbage"):
        standin.inject(fault)
    assert shapes() == {"a": (4, 50), "b": (4, 50)}
    assert shapes() == {"a": (3, 100), "b": (3, 100)}
    assert shapes() == {"a": (4, 100)}
    assert job.result() is None
    with pytest.raises(TypeError):
        job.result()
    assert shapes() == {"a": (4, 100), "b": (4, 100)}
    standin.inject("empty_body", always=True)
    assert [job.result(), job.result()] == [None, None]
