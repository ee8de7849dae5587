"""The share of a pair's shots that a device leaves free of errors, predicted without emulation."""

import math

from qkfail.backends.devices.compilation import Compiled, candidate_places
from qkfail.backends.devices.device import Device
from qkfail.circuits import Template
from qkfail.circuits.gates import native_gates

# A loss is minus the logarithm of that share. In public runs on six Herons, the median one is 1.9
# times what the calibration gives.
REAL_LOSS = 2.0


def expected_signal(
    device: Device, template: Template, loss: float = REAL_LOSS, outcome: str = "zero"
) -> float:
    """On the best qubits of a device that loses `loss` times what its calibration says."""
    return math.exp(-loss * candidate_places(device, template, outcome)[2].min())


def calibrated_loss(patch: Compiled, device: Device) -> float:
    """Of both halves and the readout, on one patch."""
    errors = [
        device.gates[name, tuple(patch.qubits[qubit] for qubit in qubits)].error
        for half in (patch.compute, patch.uncompute)
        for name, qubits, _ in native_gates(half.circuit)
    ]
    errors += device.readout[list(patch.qubits)].mean(axis=1).tolist()
    return -sum(math.log1p(-error) for error in errors)
