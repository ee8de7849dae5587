"""Circuits that others ran on IBM's devices, rebuilt as they ran, with what was measured.

Each function takes the folder `hardware` of the reference data, whose README has the licences.
"""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_ibm_runtime import fake_provider

from qkfail.backends.devices.device import DEAD, load_device
from qkfail.circuits.gates import native_gates

HERONS = "torino", "kingston", "boston", "marrakesh", "pittsburgh", "fez"
WINDOW = 6  # neighbours, since the kernel of all 15 qubits is too near zero to measure
_FOUR_QUBIT_RUNS = {
    "plain": "ibm_fez_zz4/zeros_plain.csv",
    "twirled": "ibm_fez_zz4/zeros_twirled.csv",
    "decoupled": "ibm_fez_zz4_more/zeros_decoupled.csv",
}


def four_qubits(folder):
    """Rostyslav Sipakov's run: its line of qubits, its circuits, and each setting's entries.

    Each pair was transpiled at level 1 with its angles bound and no barrier, so the middle of the
    circuit partly cancels. The diagonal, which cancels altogether, is left out.
    """
    X = np.loadtxt(folder / "ibm_fez_zz4/points.csv", delimiter=",", skiprows=1, usecols=range(4))
    halves = [zz_feature_map(4, reps=2, entanglement="linear").assign_parameters(x) for x in X]
    off = np.triu_indices(len(X), 1)
    pairs = (halves[i].compose(halves[j].inverse()) for i, j in zip(*off, strict=True))
    circuits = [_passes("fez", 1).run(pair) for pair in pairs]
    [line] = {tuple(circuit.layout.final_index_layout()) for circuit in circuits}
    measured = {
        name: np.loadtxt(folder / file, delimiter=",")[off] / 1024
        for name, file in _FOUR_QUBIT_RUNS.items()
    }
    return line, [*map(_gates, circuits)], measured


def fifteen_qubits(folder):
    """Ali-Badami's run: its device, line and recorded circuits, and the windows' all-zero shares.

    The diagonal circuits have no CZ, and are left out.
    """
    run = dict(np.load(folder / "ibm_fez_zz15/run.npz"))
    names, numbers = ("rz", "sx", "x", "cz"), np.unique(run["circuit"][run["gate"] == 3])
    line, circuits, shares = tuple(run["measured"][numbers[0]].tolist()), [], []
    for number in numbers:
        own = (run[key][run["circuit"] == number].tolist() for key in ("gate", "qubits", "angle"))
        circuits.append(
            [
                (names[gate], tuple(qubits[: 1 + (gate == 3)]), [angle] * (gate == 0))
                for gate, qubits, angle in zip(*own, strict=True)
            ]
        )
        places = [run["measured"][number].tolist().index(qubit) for qubit in line]
        bits = run["shots"][number][:, None] >> np.array(places) & 1
        windows = np.lib.stride_tricks.sliding_window_view(bits, WINDOW, axis=1)
        shares.append(1 - windows.any(axis=2).mean(axis=0))
    return _revived(load_device("fez"), line), line, circuits, np.array(shares)


def metriq_runs(folder):
    """Metriq's diagonal circuits on Herons, of 4 to 16 qubits: device, width and all-zero share."""
    with (folder / "metriq_qml_kernel/diagonals.csv").open() as file:
        runs = [
            (row["device"].removeprefix("ibm_"), int(row["qubits"]), float(row["zeros_share"]))
            for row in csv.DictReader(file)
        ]
    return [run for run in runs if run[0] in HERONS and 4 <= run[1] <= 16]


def metriq_circuit(name, width):
    """Its line of qubits, and its gates before and after the barrier.

    Metriq does not record the qubits. They are those that Qiskit's default transpiler, seeded with
    0, chooses on the device's snapshot.
    """
    x, half = 2 * np.pi * np.random.RandomState(0).random(width), QuantumCircuit(width)
    for qubit in range(width):
        half.h(qubit)
        half.rz(x[qubit], qubit)
    for qubit in *range(0, width - 1, 2), *range(1, width - 1, 2):
        half.cx(qubit, qubit + 1)
        half.rz((np.pi - x[qubit]) * (np.pi - x[qubit + 1]), qubit + 1)
        half.cx(qubit, qubit + 1)
    circuit = half.copy()
    circuit.barrier()
    circuit = _passes(name, 2).run(circuit.compose(half.inverse()).measure_all(inplace=False))
    middle, end = (i for i, step in enumerate(circuit.data) if step.name == "barrier")
    halves = [circuit.copy_empty_like() for _ in range(2)]
    halves[0].data, halves[1].data = circuit.data[:middle], circuit.data[middle + 1 : end]
    return tuple(circuit.layout.final_index_layout()), *map(_gates, halves)


@cache
def _passes(name, level):
    backend = getattr(fake_provider, f"Fake{name.title()}")()
    return generate_preset_pass_manager(level, target=backend.target, seed_transpiler=0)


def _gates(circuit):
    return [(name, at, [*map(float, angles)]) for name, at, angles in native_gates(circuit)]


def _revived(device, line):
    """A coupler that is dead in the snapshot, but worked that day, gets the line's median error."""
    couplers = {
        key: gate
        for key, gate in device.gates.items()
        if len(key[1]) == 2 and set(key[1]) <= set(line)
    }
    median = float(np.median([gate.error for gate in couplers.values() if gate.error < DEAD]))
    dead = {key: g._replace(error=median) for key, g in couplers.items() if g.error >= DEAD}
    return replace(device, gates=device.gates | dead)
