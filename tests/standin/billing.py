"""What a job costs, from the circuits that it holds.

These public jobs on Fez, of 1,024 shots a circuit, set the defaults:

    300 circuits of 4 qubits    billed 80 s, and 84 s with 16 twirls (so 0.85 ms a twirl)
    72 circuits                 billed 22 s
    630 circuits of 15 qubits   ran for 169.1 s
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from .circuits import Rejected


@dataclass(eq=False)
class Tariff:
    """Raise any of these for a device that bills more than the public jobs suggest."""

    seconds_per_job: float = 2.0
    seconds_per_binding: float = 0.85e-3  # each twirl of a row is a binding
    bill_factor: float = 1.0
    bills_whole_seconds: bool = False  # IBM does, which hides the price of a small job

    def price(self, program, patches, device, rep_delay):
        """Every shot takes its circuit, a measurement and the repetition delay."""
        delay, lengths = _allowed_delay(device, rep_delay), device.gate_seconds()
        seconds = self.seconds_per_job
        for item, own in zip(program.items, patches, strict=True):
            shot = delay + max((_duration(patch, device, lengths) for patch in own), default=0)
            seconds += math.prod(item.shape) * (self.seconds_per_binding + program.shots * shot)
        seconds *= self.bill_factor
        return round(seconds) if self.bills_whole_seconds else seconds


def _allowed_delay(device, rep_delay):
    if rep_delay is None:
        return device.configuration["default_rep_delay"] * 1e-6
    low, high = device.configuration["rep_delay_range"]
    if not low <= round(rep_delay * 1e6, 6) <= high:
        raise Rejected(f"rep_delay {rep_delay} s is outside the range of {low} to {high} us.")
    return rep_delay


def _duration(patch, device, lengths):
    """The longest path through a patch, with each gate as early as its qubits allow."""
    clock = defaultdict(float)
    for gate in patch.gates:
        end = max(clock[qubit] for qubit in gate.qubits) + lengths.get((gate.name, gate.qubits), 0)
        clock.update(dict.fromkeys(gate.qubits, end))
    return max(clock[qubit] + device.readout_seconds(qubit) for qubit in patch.measured)
