"""A noisy matrix beside Aer and qiskit-machine-learning: `python benchmarks/noise.py`.

The other routes give raw values under the calibration model, which is all that a noise model by
gate can hold. They are set against `Emulator` at its defaults, which does more, in CPU time.
"""

from timing import measure  # isort: skip

from itertools import count
from time import process_time

import numpy as np
from qiskit import transpile
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import SamplerV2
from qiskit_machine_learning.kernels import FidelityQuantumKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from reference import abaqus_rows
from sklearn.preprocessing import minmax_scale

from qkfail import HE2, QuantumKernel
from qkfail.backends import Aer, Emulator
from qkfail.backends.mitigation.readout import confusion
from qkfail.backends.simulators.aer import aer_error
from qkfail.circuits.gates import native_gates
from qkfail.circuits.template import without_cancelling_gates
from qkfail.kernels import AllPairs

SHOTS, POINTS, SAMPLE = 1024, 1568, 8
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


def main():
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
    main()
