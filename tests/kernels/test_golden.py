"""Kernels, alignments and gradients against values computed with PennyLane."""

import json

import numpy as np
import pytest

from qkfail import HE2, IQP, QuantumKernel, alignment_gradient, target_alignment


@pytest.mark.parametrize("number", range(8))
def test_pennylane_agrees(number, reference_file):
    case = json.loads(reference_file("golden/pennylane.json").read_text())["cases"][number]
    size, X, y = (case["width"], case["depth"]), case["X"], case["labels"]
    kernel = QuantumKernel(HE2(*size, case["theta"]) if case["theta"] else IQP(*size))
    np.testing.assert_allclose(kernel(X), case["K"], rtol=0, atol=1e-12)
    np.testing.assert_allclose(kernel(case["X_test"], X), case["K_test"], rtol=0, atol=1e-12)
    assert target_alignment(kernel, X, y) == pytest.approx(case["kta"], abs=1e-12)
    for method in "adjoint", "parameter-shift":
        gradient = alignment_gradient(kernel, X, y, method)
        np.testing.assert_allclose(gradient, case["kta_grad"] or [], rtol=0, atol=1e-12)
