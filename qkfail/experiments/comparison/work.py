"""What the workers do. Points arrive scaled, and whatever chooses a setting sees no test row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from qkfail.experiments.comparison.definition import AlignmentSettings
from qkfail.kernels import Kernel, QuantumKernel
from qkfail.learning.metrics import accuracy_stderr, classification_scores
from qkfail.learning.solver import fit_path, require_psd
from qkfail.learning.training import align

Row = dict[str, Any]


@dataclass(frozen=True)
class Points:
    X: np.ndarray
    y: np.ndarray
    positive: int | None
    groups: np.ndarray | None = None


def train_kernel(kernel: Kernel, train: Points, settings: AlignmentSettings, seed: int) -> Row:
    quantum = isinstance(kernel, QuantumKernel)
    result = align(
        kernel,
        train.X,
        train.y,
        steps=settings.steps,
        batch_size=settings.batch_size,
        seed=seed,
        learning_rate=settings.learning_rate,
        restarts=settings.runs - 1,
        centered=settings.centered,
        parameters=["theta"] if quantum and not settings.bandwidth else None,
        monitor_size=2 if quantum else len(train.y),  # only classical histories are reported
    )
    trainable = result.kernel.trainable(train.X.shape[1])
    ends = [(0, result.initial), (settings.steps, result.alignment)]
    checkpoints = [*zip(result.steps.tolist(), result.history.tolist(), strict=True)]
    return {
        "values": {name: parameter.value.tolist() for name, parameter in trainable.items()},
        "history": ends if quantum or result.alignment == result.initial else checkpoints,
    }


def cross_validate(
    kernel: Kernel | None, train: Points, folds: np.ndarray, Cs: list[float]
) -> list[list[Row]]:
    """For each fold, a row of scores for each C. Without a kernel, the nearest neighbour's."""
    gram = _gram(kernel, train.X)
    rows = []
    for fold in range(folds.max() + 1):
        kept, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        fitted = _fit(kernel, gram, train.y, kept, gram[np.ix_(held, kept)], Cs)
        truth = train.y[held]
        rows.append([row | classification_scores(truth, p, train.positive) for row, p in fitted])
    return rows


def fit_and_test(
    kernel: Kernel | None, train: Points, test: Points, draws: list[np.ndarray], Cs: list[float]
) -> list[list[Row]]:
    """For each draw of training rows, a row of test scores for each C."""
    gram = _gram(kernel, train.X)
    across = _closeness(test.X, train.X) if kernel is None else kernel(test.X, train.X)
    return [
        [
            row
            | classification_scores(test.y, predicted, test.positive)
            | {"accuracy_stderr": accuracy_stderr(test.y, predicted, test.groups)}
            for row, predicted in _fit(kernel, gram, train.y, drawn, across[:, drawn], Cs)
        ]
        for drawn in draws
    ]


def _gram(kernel: Kernel | None, X: np.ndarray) -> np.ndarray:
    if kernel is None:
        return _closeness(X, X)
    gram = kernel(X)
    require_psd(gram)  # which then holds for every fold and draw
    return gram


def _closeness(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return -cdist(X, Y, "sqeuclidean")


def _fit(
    kernel: Kernel | None,
    gram: np.ndarray,
    y: np.ndarray,
    kept: np.ndarray,
    across: np.ndarray,
    Cs: list[float],
) -> list[tuple[Row, np.ndarray]]:
    """Each model fitted to the rows `kept`: facts about it, and its predictions for `across`."""
    size = {"n_train": len(kept)}
    if kernel is None:
        return [(size, y[kept][across.argmax(axis=1)])]
    machines = fit_path(gram[np.ix_(kept, kept)], y[kept], Cs, checked=True)
    return [
        (
            size | {"C": C, "duality_gap": machine.duality_gap, "n_support": len(machine.support)},
            machine.predict(across),
        )
        for C, machine in zip(Cs, machines, strict=True)
    ]
