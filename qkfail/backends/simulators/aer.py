"""The real transpiled circuits, run one pair at a time by Qiskit Aer."""

from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector
from qiskit.circuit.library import UnitaryGate

from qkfail.backends.devices.compilation import Compiled
from qkfail.backends.devices.device import DeviceSource
from qkfail.backends.devices.noise import Noise
from qkfail.backends.mitigation import tallies
from qkfail.backends.mitigation.readout import Readout, confusion
from qkfail.backends.simulators.base import DeviceSimulator, Draw, calibration_shots
from qkfail.circuits.expressions import Expressions
from qkfail.errors import InputError, QkfailError
from qkfail.limits import require_states
from qkfail.memory import blocks, require_memory

_NOT_IN_AER = "iswap", "dcx"
_MAX_DENSITY_WIDTH = 12
_PAIRS_AT_ONCE = 64
_BYTES_PER_SHOT = 200
_AMPLITUDES_AT_ONCE = 2**22


class Aer(DeviceSimulator):
    """Each pair's compiled circuit on Qiskit Aer. It is slow, and it referees `Emulator`.

    A pair that this object or a clone of it has run is not run again.

    Parameters
    ----------
    device : str, BackendV2 or profile, optional
        As in `Emulator`, or an Aer simulator with its own noise model. None is a perfect device.
    shots, seed, readout, noise_scale, gate_noise, relaxation, readout_noise
        As in `Emulator`.

    Examples
    --------
    >>> from qkfail import Product, QuantumKernel
    >>> QuantumKernel(Product(1), Aer(shots=100, seed=0))([[0.0]]).round(1)
    array([[1.]])
    """

    def __init__(
        self,
        device: "DeviceSource | None" = None,
        shots: int = 1024,
        seed: int | None = None,
        readout: str | None = "exact",
        *,
        noise_scale: float = 1.0,
        gate_noise: bool = True,
        relaxation: bool = True,
        readout_noise: bool = True,
    ) -> None:
        super().__init__(
            device, shots, seed, readout, noise_scale, gate_noise, relaxation, readout_noise
        )

    def require_width(self, width: int) -> None:
        super().require_width(width)
        require_states(width, 1)

    def _measure(self, job: Draw) -> tuple[np.ndarray, np.ndarray]:
        self.require_width(job.pairs.circuit.width)
        return self._remembered(job, self._run)

    def _run(self, job: Draw) -> Iterator[tuple[Any, Any]]:
        assert job.shots
        pairs, width = job.pairs, job.pairs.circuit.width
        compiled, noise = self.compile(pairs.circuit, job.outcome), self.noise(width)
        runner = _runner(compiled, noise, pairs.is_alone)
        if noise.device.noise_model is None:
            readout = self._calibrate(job, compiled.qubits, calibration_shots(job.shots))
        elif noise != Noise(noise.device):
            raise InputError("a simulator's own noise model cannot be scaled or switched off")
        else:
            shots = calibration_shots(job.shots)
            readout = Readout(self.readout, runner.measure_rates(shots, job.key), shots)

        for batch in blocks(len(pairs), min(_PAIRS_AT_ONCE, _AMPLITUDES_AT_ONCE >> width)):
            values = np.hstack([pairs.rows[pairs.first[batch]], pairs.rows[pairs.second[batch]]])
            keys = job.keys[batch].tolist()
            if not runner.gives_distributions(job.shots):
                for row, key in zip(values, keys, strict=True):
                    yield _from_counts(job.outcome, *runner.counts(row, job.shots, key), readout)
            elif job.outcome == "zero":
                for read, key in zip(runner.distributions(values), keys, strict=True):
                    yield readout.from_distribution(read, job.shots, key)
            else:
                chances = tallies.class_chances(job.outcome, runner.distributions(values))
                yield from zip(*job.drawn([(batch, chances)], readout), strict=True)


def _from_counts(
    outcome: str, strings: np.ndarray, counts: np.ndarray, readout: Readout
) -> tuple[Any, Any]:
    if outcome == "zero":
        return readout.from_counts(strings, counts)
    bits = strings.repeat(counts).astype(">u8").view(np.uint8).reshape(1, -1, 8)
    tally = tallies.tally_of(outcome, bits, len(readout.rates))
    mean, variance = tallies.estimate(outcome, tally, counts.sum(), readout)
    return mean[0], variance[0]


class _Runner:
    """One compiled circuit on an Aer simulator with the noise of its qubits."""

    def __init__(self, compiled: Compiled, noise: Noise, alone: bool) -> None:
        from qiskit_aer import AerSimulator

        self._width = len(compiled.qubits)
        self._own_model = noise.device.noise_model is not None
        # A simulator's own model names the device's qubits. Ours is built for the patch alone.
        self._wires = compiled.qubits if self._own_model else tuple(range(self._width))
        self._misread = confusion(noise.readout_rates(compiled.qubits))
        self._model = noise.device.noise_model or patch_noise_model(compiled, noise)
        # By default Aer fuses gates only in wide circuits, but narrow noisy ones gain most.
        self._simulator = AerSimulator(noise_model=self._model, fusion_threshold=1)
        self._circuit, self._angles = _with_plain_angles(compiled, alone)

    def gives_distributions(self, shots: int) -> bool:
        """A density matrix costs as much as 2^width shots' trajectories."""
        affordable = self._width <= _MAX_DENSITY_WIDTH and 2**self._width <= 4 * shots
        return not self._own_model and (affordable or not self._has_gate_noise)

    def distributions(self, values: np.ndarray) -> np.ndarray:
        """The chance of reading each outcome. Aer's own draws would depend on the batch."""
        circuit = self._circuit.copy()
        circuit.save_probabilities()
        method = "density_matrix" if self._has_gate_noise else "statevector"
        result = self._result(circuit, values, shots=1, method=method)
        read = np.array([result.data(i)["probabilities"] for i in range(len(values))])
        return tallies.per_qubit(self._misread, read)

    def counts(self, row: np.ndarray, shots: int, key: int) -> tuple[np.ndarray, np.ndarray]:
        return self._sample(self._circuit, row[None], shots, key)

    def measure_rates(self, shots: int, key: int) -> np.ndarray:
        rates = np.empty((self._width, 2))
        for bit in 0, 1:
            circuit = QuantumCircuit(self._width)
            if bit:  # as a bare unitary, so that a noisy X is not taken for a readout error
                for qubit in range(self._width):
                    circuit.unitary([[0, 1], [1, 0]], qubit, label="calibration")
            outcomes, counts = self._sample(circuit, None, shots, key + (bit << 40))
            rates[:, bit] = (
                counts @ (outcomes[:, None] >> np.arange(self._width) & 1 != bit) / shots
            )
        return rates

    @property
    def _has_gate_noise(self) -> bool:
        return bool(set(self._model.noise_instructions) - {"measure"})

    def _sample(
        self, body: QuantumCircuit, values: np.ndarray | None, shots: int, key: int
    ) -> tuple[np.ndarray, np.ndarray]:
        require_memory(_BYTES_PER_SHOT * shots, f"sampling {shots:,} shots in Aer", "use fewer")
        circuit = QuantumCircuit(max(self._wires) + 1, self._width).compose(body, self._wires)
        circuit.measure(self._wires, range(self._width))
        seen = self._result(circuit, values, shots=shots, seed_simulator=key >> 2).data(0)["counts"]
        return np.array([int(outcome, 16) for outcome in seen]), np.array(list(seen.values()))

    def _result(self, circuit: QuantumCircuit, values: np.ndarray | None, **options: Any) -> Any:
        if values is not None:
            angles = self._angles(values).T.tolist()
            options["parameter_binds"] = [dict(zip(circuit.parameters, angles, strict=True))]
        result = self._simulator.run(circuit, **options).result()
        if not result.success:
            raise QkfailError(f"Aer could not run the circuit: {' '.join(result.status.split())}")
        return result


_runner = lru_cache(maxsize=8)(_Runner)


def _with_plain_angles(compiled: Compiled, alone: bool) -> tuple[QuantumCircuit, Expressions]:
    """Give each angle its own parameter, since Aer evaluates expressions one value at a time."""
    steps = compiled.halves(alone).data
    expressions = [
        angle
        for step in steps
        for angle in step.params
        if isinstance(angle, ParameterExpression) and angle.parameters
    ]
    fresh = iter(ParameterVector("angle", len(expressions)))
    circuit = QuantumCircuit(len(compiled.qubits))
    for step in steps:
        operation = step.operation
        if operation.is_parameterized():
            angles = [next(fresh) if getattr(a, "parameters", None) else a for a in step.params]
            operation = operation.base_class(*angles)
        elif step.name in _NOT_IN_AER:  # its noise follows the label
            operation = UnitaryGate(operation.to_matrix(), label=step.name)
        circuit.append(operation, step.qubits)
    return circuit, Expressions(expressions, compiled.parameters)


def patch_noise_model(compiled: Compiled, noise: Noise) -> Any:
    """Aer's noise model for `compiled.circuit`."""
    from qiskit_aer.noise import NoiseModel, depolarizing_error, thermal_relaxation_error

    model, circuit = NoiseModel(list(noise.device.basis)), compiled.circuit
    used = {(step.name, tuple(circuit.find_bit(q).index for q in step.qubits)) for step in circuit}
    for name, qubits in sorted(step for step in used if step[0] != "barrier"):
        after = noise.after(name, tuple(compiled.qubits[qubit] for qubit in qubits))
        errors = [depolarizing_error(after.depolarizing, len(qubits))] if after.depolarizing else []
        if after.seconds:
            each = [thermal_relaxation_error(*times, after.seconds) for times in after.lifetimes]
            errors.append(reduce(lambda first, second: first.expand(second), each))
        if errors:
            model.add_quantum_error(reduce(lambda a, b: a.compose(b), errors), name, qubits)
    for qubit, matrix in enumerate(confusion(noise.readout_rates(compiled.qubits))):
        model.add_readout_error(matrix.T, [qubit])
    return model
