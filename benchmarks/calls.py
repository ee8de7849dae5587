"""What users call, on made-up data that nothing was tuned to. The survey runs each in a process.

`python benchmarks/calls.py CALL POINTS` prints the CPU seconds of one Python call.
"""

import timing  # noqa: F401  # isort: skip

import sys
import time

import numpy as np

# Each is evaluated with the names that `main` sets up.
PYTHON = {
    "Gram, HE2": "he2(X)",
    "Gram, IQP": "QuantumKernel(IQP(8, 2))(X)",
    "Gram, a user's circuit": "QuantumKernel(circuit)(X)",
    "Gram, 30 features": "broad(X30)",
    "Gram, RBF": "RBF()(X)",
    "Gram, `Shots`": "QuantumKernel(HE2(6, 3), Shots(1024, 0))(X)",
    "Gram, `Emulator`": "QuantumKernel(HE2(6, 3), Emulator('fez', 1024, 0))(X)",
    "Gram, `Anchors(100)`": "QuantumKernel(IQP(4, 1), Shots(4096, 0), Anchors(100), 0.5)(X)",
    "Gram, `Landmarks(32)`": "QuantumKernel(HE2(6, 3), Shots(1024, 0), Landmarks(32))(X)",
    "Gram, `RandomBases(81)`": "QuantumKernel(IQP(4, 1), Shots(1024, 0), RandomBases(81))(X)",
    "`KernelSVC`, HE2": "KernelSVC(he2, C=10).fit(X, y).predict(X + 0.01)",
    "`KernelSVC`, a user's circuit": "KernelSVC(QuantumKernel(circuit), 1e4).fit(X, y)",
    "`KernelSVC`, 30 features, 4 classes": "KernelSVC(broad, C=10).fit(X30, y4).predict(X30 + 0.1)",
    "`PegasosSVC`": "PegasosSVC(he2).fit(X, y).predict(X + 0.01)",
    "`target_alignment`": "target_alignment(he2, X, y4, centered=True)",
    "`alignment_gradient`, adjoint": "alignment_gradient(he2, X, y, 'adjoint')",
    "`alignment_gradient`, shifts": (
        "alignment_gradient(QuantumKernel(HE2(3, 2)), X, y, 'parameter-shift')"
    ),
    "`align`": "align(he2, X, y)",
    "`align`, 30 features, 4 classes": "align(broad, X30, y4)",
    "`combine`": "combine([he2, RBF()], X, y)",
    "`diagnose`": "diagnose(he2, X)",
    "`FailureCriterion`": "FailureCriterion().fit(*plate).reserve_factor(plate[0], 0.9)",
}
COMMANDS = [
    "gram angles.csv --kernel iqp:6x2 -o K.npy",
    "gram angles.csv --kernel iqp:6x2 -o K.csv",
    "plan angles.csv --scheme anchors:150",
    "plan angles.csv --seconds 600",
    "fit broad.csv --label class -o broad.qkfail",
    "predict broad.qkfail broad.csv",
    "fit plate.csv --label failed --group path -o plate.qkfail",
    "predict plate.qkfail plate.csv",
    "study --data plate.csv --label failed --group path -o study",
]


def angles(count):
    """Three features, with two noisy classes."""
    rng = np.random.default_rng(count)
    X = rng.uniform(0, np.pi, (count, 3))
    return X, np.sin(2 * X[:, 0]) * np.cos(X[:, 1]) + X[:, 2] / 4 > rng.normal(0.4, 0.1, count)


def broad(count):
    """Thirty correlated features in [0, pi], with four overlapping classes."""
    rng = np.random.default_rng(count)
    labels = np.arange(count) % 4
    hidden = rng.normal(size=(4, 6))[labels] + rng.normal(size=(count, 6))
    X = hidden @ rng.normal(size=(6, 30)) + rng.normal(size=(count, 30))
    return np.pi * (X - X.min(axis=0)) / np.ptp(X, axis=0), labels


def plate(count):
    """Strains along 16 steps of each load path, which fail outside a rounded box."""
    rng = np.random.default_rng(count)
    paths = np.arange(count) // 16
    directions = rng.normal(size=(paths[-1] + 1, 3))
    directions /= np.linalg.norm(directions / [0.006, 0.005, 0.009], 3, axis=1, keepdims=True)
    loads = (np.arange(count) % 16 + rng.uniform(0.5, 1.5, count)) / 10
    return directions[paths] * loads[:, None], loads > 1, paths


def write_tables(folder, count):
    tables = {
        "angles": (["a", "b", "c"], angles(count)[:1]),
        "broad": ([*(f"f{i}" for i in range(30)), "class"], broad(count)),
        "plate": (["e11", "e22", "g12", "failed", "path"], plate(count)),
    }
    for name, (header, columns) in tables.items():
        rows = np.column_stack(columns)
        np.savetxt(folder / f"{name}.csv", rows, "%.8g", ",", header=",".join(header), comments="")


def main(call, count):
    from qiskit.circuit.library import pauli_feature_map

    import qkfail
    from qkfail import backends, kernels, laminate

    names = {n: getattr(m, n) for m in (qkfail, backends, kernels, laminate) for n in m.__all__}
    names["X"], names["y"] = angles(count)
    names["X30"], names["y4"] = broad(count)
    names["plate"] = plate(count)
    names["circuit"] = pauli_feature_map(3, paulis=["Y", "ZZ", "XY"], alpha=0.5)
    names["he2"] = qkfail.QuantumKernel(qkfail.HE2(6, 3))
    names["broad"] = qkfail.QuantumKernel(qkfail.HE2(10, 3), bandwidth=0.5)
    start = time.process_time()
    eval(call, names)
    print(time.process_time() - start)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
