"""Noisy matrices beside Aer and its users: `python benchmarks/noise.py [narrow] [wide]`.

On 6 qubits, the other routes give raw values under the calibration model, which is all that a
noise model by gate can hold. They are set against `Emulator` at its defaults, which does more. On
100 qubits, Aer's trajectories meet the emulator's own faults, and so check its values too.
"""

from timing import measure  # isort: skip

import sys
import time
from itertools import count
from time import process_time

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import SamplerV2
from qiskit_machine_learning.kernels import FidelityQuantumKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from reference import abaqus_rows
from scipy import stats
from sklearn.preprocessing import minmax_scale

from qkfail import HE2, QuantumKernel
from qkfail.backends import Aer, Emulator, Request, Side
from qkfail.backends.devices.faults import Fault
from qkfail.backends.mitigation.readout import confusion
from qkfail.backends.simulators.aer import aer_error
from qkfail.circuits.gates import native_gates
from qkfail.circuits.template import without_cancelling_gates
from qkfail.kernels import AllPairs

SHOTS, POINTS, SAMPLE = 1024, 1568, 8
# The diagonal of 100 qubits reads all zeros once in 15,000 shots, and is divided by.
WIDE_SHOTS, WIDE_POINTS, TRAJECTORIES = 200_000, 200, 250
RAW = {"model": "calibration", "readout": None, "equalize": False}


def noise_by_gate(compiled, noise):
    model = NoiseModel(list(noise.device.basis))
    for name, wires in {gate[:2] for gate in native_gates(compiled.circuit)}:
        if not (fault := noise.after(name, wires, compiled.qubits)).is_trivial:
            model.add_quantum_error(aer_error(fault), name, wires)
    for wire, matrix in enumerate(confusion(noise.readout_rates(compiled.qubits))):
        model.add_readout_error(matrix.T, [wire])
    return model


def peers(embedding, X, Y):
    """Both peers get our compiled circuit and a noise model of its six qubits, their best case."""
    backend = Aer("fez", **RAW)
    compiled = backend.compile(template := without_cancelling_gates(embedding.template(3)))
    model, theta = noise_by_gate(compiled, backend.noise(6)), embedding.theta.ravel()
    options = {"noise_model": model, "method": "density_matrix"}

    circuit = compiled.circuit.measure_all(inplace=False)
    rows = np.array([[*x, *theta, *y, *theta] for x in X for y in Y])
    binds = {
        p: v
        for p, v in zip(compiled.parameters, rows.T.tolist(), strict=True)
        if p in circuit.parameters
    }
    simulator = AerSimulator(**options, fusion_threshold=1)

    def aer():
        counts = simulator.run(circuit, parameter_binds=[binds], shots=SHOTS).result().get_counts()
        return np.reshape([c.get("000000", 0) / SHOTS for c in counts], (len(X), len(Y)))

    class ToBasis:  # the inverse half has gates, such as sxdg, that the noise model does not cover
        def run(self, circuit):
            return transpile(circuit, basis_gates=model.basis_gates, optimization_level=0)

    half = compiled.compute.circuit.assign_parameters(
        dict(zip(template.weights, theta, strict=True)), strict=False
    )
    sampler = SamplerV2(default_shots=SHOTS, options={"backend_options": options})
    kernel = FidelityQuantumKernel(
        feature_map=half,
        fidelity=ComputeUncompute(sampler, pass_manager=ToBasis()),
        enforce_psd=False,
    )
    return {
        "Aer, density matrix, parameter binds, fused": aer,
        "qiskit-machine-learning": lambda: kernel.evaluate(X, Y),
    }


def trajectories(backend, template, first, second):
    """Aer's matrix product states, by two routes: for each, a function from shots to bits.

    Twirled faults are Pauli errors, which are the quickest for it. Folding the ring into a line
    saves it the swaps that close the ring.
    """
    patch = backend.compile(template, "flips")
    noise, width = backend.noise(template.width), template.width
    circuit = QuantumCircuit(width)
    for half, steps, row in zip(
        (patch.compute, patch.uncompute), noise.steps(patch), (first, second), strict=True
    ):
        values = dict(zip(half.parameters, row, strict=True))
        for step in steps:
            if isinstance(step, Fault):
                circuit.append(aer_error(step), step.qubits)
            else:
                name, wires, angles = step
                bound = (a.bind_all(values) if hasattr(a, "bind_all") else a for a in angles)
                getattr(circuit, name)(*bound, *wires)
    rates, rng = noise.readout_rates(patch.qubits), np.random.default_rng(0)
    folded = [min(2 * qubit, 2 * (width - qubit) - 1) for qubit in range(width)]

    def route(places):
        placed = QuantumCircuit(width, width).compose(circuit, places)
        placed.measure(places, range(width))
        simulator = AerSimulator(
            method="matrix_product_state", matrix_product_state_truncation_threshold=1e-8
        )

        def run(shots):
            result = simulator.run(placed, shots=shots, memory=True, seed_simulator=0).result()
            bits = np.array([list(text[::-1]) for text in result.get_memory()], dtype=int)
            return bits ^ (rng.random(bits.shape) < rates[np.arange(width), bits])

        return run

    return {"ring": route(list(range(width))), "folded": route(folded)}


def cpu_seconds(job, *arguments):
    start = time.process_time()
    answer = job(*arguments)
    return time.process_time() - start, answer


def wide():
    X = np.random.default_rng(0).uniform(-0.1, 0.1, (WIDE_POINTS, 6))
    pairs = WIDE_POINTS * (WIDE_POINTS + 1) // 2
    print(f"\nHE2 of depth 3 on Fez, {WIDE_POINTS} points, with compilation and corrections\n")
    print("| Qubits | Seconds | RMSE | Stated |\n|---|---|---|---|")
    for width in 20, 100:
        embedding, backend = HE2(width, 3), Emulator("fez", WIDE_SHOTS, 0)
        whole, found = cpu_seconds(QuantumKernel(embedding, backend).estimate, X)
        error = np.sqrt(np.mean((found.measured - QuantumKernel(embedding)(X)) ** 2))
        print(f"| {width} | {whole:.1f} | {error:.3f} | {found.error:.3f} |", flush=True)

    print("\n| Qubits of a ring, 64 points | Seconds |\n|---|---|")
    for size in 39, 78, 156:
        ring = Emulator({"qubits": size, "coupling": "ring", "two_qubit_error": 0.001}, SHOTS, 0)
        seconds = cpu_seconds(QuantumKernel(HE2(size, 3), ring), X[:64])[0]
        print(f"| {size} | {seconds:.1f} |", flush=True)

    template = without_cancelling_gates(embedding.template(X.shape[1]))
    rows = [np.append(x, embedding.theta) for x in sorted(X[:2].tolist())]
    print(f"\n| Aer's route | ms a shot | Times Emulator, at {SHOTS:,} shots |\n|---|---|---|")
    routes, each = trajectories(backend, template, *rows), {}
    for name, run in routes.items():
        few, more = (cpu_seconds(run, shots)[0] for shots in (1, 9))
        each[name] = (more - few) / 8  # without its setting up
        ratio = each[name] * SHOTS * pairs / whole
        print(f"| {name} | {each[name] * 1e3:.0f} | {ratio:,.0f} |", flush=True)

    ones = routes[min(each, key=each.get)](TRAJECTORIES).sum(axis=1)
    request = Request(*(Side(template, row[None]) for row in rows), outcome="flips")
    at_most = Emulator("fez", None).run([request])[0].mean[0, 0]
    mean, error = (1 - at_most).sum(), stats.sem(ones)
    gap = np.abs((ones[:, None] <= np.arange(width + 1)).mean(axis=0) - at_most).max()
    print(f"\nOnes read: {ones.mean():.2f} ± {error:.2f} by Aer, and {mean:.2f} by Emulator")
    assert abs(ones.mean() - mean) < 4 * error
    assert stats.kstwo.sf(gap, TRAJECTORIES) > 1e-3


def narrow():
    data = abaqus_rows()
    X = minmax_scale(data.X[np.random.default_rng(0).permutation(len(data.X))[:POINTS]], (0, np.pi))
    embedding, pairs = HE2(6, 3), POINTS * (POINTS + 1) // 2
    whole, _, _ = measure(
        lambda: QuantumKernel(embedding, Emulator("fez", SHOTS, 0))(X),
        repeats=0,
        clock=process_time,
    )
    print(f"Realistic Emulator, {POINTS} points, with compilation and repair: {whole:.2f} s\n")

    left, right, seeds = X[:SAMPLE], X[SAMPLE : 2 * SAMPLE], count()

    def kernel(backend):
        return QuantumKernel(embedding, backend, AllPairs(repair=None))(left, right)

    expected = kernel(Emulator("fez", None, **RAW))
    routes = {"qkfail's Aer": lambda: kernel(Aer("fez", SHOTS, next(seeds), **RAW))}
    print("| Route | ms a pair | Hours for the matrix | Times Emulator | Times our Aer |")
    print("|---|---|---|---|---|")
    ours = None
    for name, route in (routes | peers(embedding, left, right)).items():
        _, best, answer = measure(route, repeats=2, clock=process_time)
        np.testing.assert_allclose(answer, expected, atol=0.07)
        each = best / SAMPLE**2
        ours = ours or each
        print(
            f"| {name} | {each * 1e3:.1f} | {each * pairs / 3600:.1f} "
            f"| {each * pairs / whole:,.0f} | {each / ours:.1f} |"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["narrow", "wide"]:
        {"narrow": narrow, "wide": wide}[part]()
