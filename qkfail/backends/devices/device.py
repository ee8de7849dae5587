"""A device's gates and calibration, from a name, a Qiskit backend or a profile."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import permutations
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.providers import BackendV2
from qiskit.transpiler import Target, TranspilerError

from qkfail.errors import InputError

if TYPE_CHECKING:
    from qkfail.backends.devices.profiles import DeviceProfile

DeviceSource: TypeAlias = (
    "str | PathLike[str] | BackendV2 | Mapping[str, Any] | DeviceProfile | Device"
)
DEAD = 0.5  # IBM leaves a dead gate in the target, with an error of 1
_REP_DELAY = 250e-6
_UNLIMITED_WIDTH = 32  # for a simulator that states no number of qubits
LIKE_CZ = ("cz", "ecr", "cx")  # IBM's two-qubit gates, each worth one CZ


class Calibration(NamedTuple):
    error: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """A device's gates and calibration, in seconds. Devices with the same numbers are equal."""

    name: str
    basis: tuple[str, ...]
    gates: dict[tuple[str, tuple[int, ...]], Calibration]  # those on two qubits are the couplers
    t1: np.ndarray
    t2: np.ndarray
    readout: np.ndarray  # (qubits, 2): reading 1 from a 0, and 0 from a 1
    noise_model: Any = None  # an Aer simulator's own, which replaces the numbers
    readout_seconds: float = 0.0
    rep_delay: float = _REP_DELAY  # its usual rest between two shots
    rep_delay_range: tuple[float, float] | None = None  # None where that cannot be chosen

    @property
    def width(self) -> int:
        return len(self.t1)

    @cached_property
    def has_errors(self) -> bool:
        """Whether any error rate is known."""
        return bool(self.readout.any() or any(error for error, _ in self.gates.values()))

    @cached_property
    def fingerprint(self) -> str:
        numbers = [array.tolist() for array in (self.t1, self.t2, self.readout)]
        errors = self.noise_model.to_dict(True)["errors"] if self.noise_model else []
        own = [{key: value for key, value in e.items() if key != "id"} for e in errors]
        content = self.basis, sorted(self.gates.items()), numbers, own
        return hashlib.sha256(repr(content).encode()).hexdigest()

    def repetition_seconds(self, rep_delay: float | None) -> float:
        """The readout and the rest between two shots. None is the device's usual rest."""
        if rep_delay is None:
            return self.readout_seconds + self.rep_delay
        if self.rep_delay_range is None:
            raise InputError(f"{self.name} has a fixed {{argument}}", "leave it out", "rep_delay")
        low, high = self.rep_delay_range
        if not low <= rep_delay <= high:
            raise InputError(
                f"{{argument}} must be from {low:g} to {high:g} seconds on {self.name}, not "
                f"{rep_delay:g}",
                f"its default is {self.rep_delay:g}",
                "rep_delay",
            )
        return self.readout_seconds + rep_delay

    def require_width(self, width: int) -> None:
        if width > self.width:
            raise InputError(
                f"the circuit needs {width} qubits, but {self.name} has only {self.width}"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.fingerprint == other.fingerprint

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    def __hash__(self) -> int:
        return hash(self.fingerprint)


def load_device(source: DeviceSource) -> Device:
    if isinstance(source, Device):
        return source
    if isinstance(source, BackendV2):
        return from_backend(source)
    if isinstance(source, str) and not source.lower().endswith(".toml"):
        return _snapshot(source.strip().lower().removeprefix("ibm_").removeprefix("fake_"))

    from qkfail.backends.devices.profiles import DeviceProfile  # pydantic is slow to import
    from qkfail.settings import validate

    if isinstance(source, str | PathLike):
        return load_device(device_in_profile(source))
    if isinstance(source, Mapping):
        source = validate(dict(source), DeviceProfile, "the device profile")
    if isinstance(source, DeviceProfile):
        return _from_profile(source)
    raise InputError(
        f'device must be a name such as "fez", a Qiskit BackendV2 or a profile, not {source!r}'
    )


def device_in_profile(file: str | PathLike[str]) -> Any:
    """The name or the table that a backend's profile gives as its device."""
    from qkfail.backends.devices.profiles import read_profile

    if (device := read_profile(Path(file)).arguments.get("device")) is None:
        raise InputError(f"{file} describes no device")
    return device


def retirement_notice(name: str) -> list[str]:
    """A sentence, if IBM has retired this device: Torino, and all without CZ, as of April 2026."""
    try:
        device = load_device(name)
    except InputError:  # it is newer than the client
        return []
    if device.name != "torino" and "cz" in device.basis:
        return []
    return [
        f"IBM has retired {name}, so it can be emulated but takes no jobs. "
        "Price a current device, such as ibm:fez."
    ]


@cache
def _snapshot(name: str) -> Device:
    """The calibration that ships with qiskit-ibm-runtime. Nothing is fetched."""
    from qiskit_ibm_runtime import fake_provider

    known = {
        kind.backend_name.removeprefix("fake_"): kind
        for kind in vars(fake_provider).values()
        if isinstance(kind, type) and issubclass(kind, BackendV2) and hasattr(kind, "backend_name")
    }
    if name not in known:
        close = get_close_matches(name, known, n=1) or ["fez, kingston or marrakesh"]
        raise InputError(f"unknown device {name!r}", f"did you mean {close[0]}?")
    return from_backend(known[name]())


def from_backend(backend: BackendV2, with_noise_model: bool = True) -> Device:
    """Read a backend's target, and an Aer simulator's own noise model if `with_noise_model`."""
    target, width = backend.target, backend.num_qubits or _UNLIMITED_WIDTH
    noise_model: Any = getattr(backend.options, "noise_model", None)
    if with_noise_model and hasattr(noise_model, "is_ideal") and not noise_model.is_ideal():
        basis = [name for name in noise_model.basis_gates if name in _standard_unitaries()]
    else:
        noise_model, basis = None, _basis_of(backend)

    gates = {(n, at): c for n in basis for at, c in _calibrations(target, n, width).items()}
    qubits = target.qubit_properties or [None] * width
    t1, t2 = (np.array([getattr(q, time, None) or np.inf for q in qubits]) for time in ("t1", "t2"))
    name = backend.name.removeprefix("fake_")
    configuration = backend.configuration() if hasattr(backend, "configuration") else None
    rest = getattr(configuration, "default_rep_delay", None) or _REP_DELAY
    readouts = [getattr(known, "duration", 0) or 0 for known in target.get("measure", {}).values()]
    delays = None
    if getattr(configuration, "dynamic_reprate_enabled", False):
        low, high = getattr(configuration, "rep_delay_range", (rest, rest))
        delays = round(low, 12), round(high, 12)  # the client converts them from microseconds
    timing = max(readouts, default=0), rest, delays
    rates = _readout_rates(backend, width)
    return Device(name, tuple(basis), gates, t1, t2, rates, noise_model, *timing)


def _basis_of(backend: BackendV2) -> list[str]:
    """The gates to compile to: those of IBM's devices where it has them, and else its own."""
    target = backend.target
    # A gate that the device offers at one angle only is of no use to the transpiler.
    sizes = {
        name: size
        for name, size in _standard_unitaries().items()
        if name in target
        and name not in ("id", "swap")
        and all(isinstance(angle, Parameter) for angle in target.operation_from_name(name).params)
    }
    pulses: list[str] = [name for name in ("rz", "sx", "x") if name in sizes]
    entanglers = [name for name in LIKE_CZ if name in sizes]
    entanglers = entanglers[: 1 if backend.coupling_map is None else None]
    if not {"rz", "sx"} <= set(pulses):
        pulses = [name for name, size in sizes.items() if size == 1]
    elif entanglers or target.num_qubits == 1:
        return pulses + entanglers
    basis = pulses + (entanglers or [name for name, size in sizes.items() if size == 2])
    probe = QuantumCircuit(2)
    probe.u(*ParameterVector("angle", 3), 0)
    if target.num_qubits != 1:
        probe.cz(0, 1)
    try:
        transpile(probe, basis_gates=basis or ["id"], optimization_level=0)
    except TranspilerError:
        raise InputError(
            f"{backend.name} has no universal set of Qiskit's standard gates, only "
            + ", ".join(sorted(target.operation_names))
        ) from None
    return basis


def _calibrations(target: Target, name: str, width: int) -> dict[tuple[int, ...], Calibration]:
    """An instruction's numbers at each place. What is not known must not pass for perfect.

    A place without an error figure counts as the worst that works. A qubit that is left out, as
    IBM's client does with one that is not operational, counts as dead.
    """
    size, listed = _standard_unitaries().get(name, 1), target.get(name, {None: None})
    everywhere = permutations(range(width), size)
    places = filter(None, everywhere if None in listed and size <= 2 else listed)
    known = {place: listed.get(place, listed.get(None)) for place in places}
    errors = np.array([getattr(each, "error", None) for each in known.values()], dtype=float)
    errors[np.isnan(errors)] = errors[errors < DEAD].max(initial=0)
    found = {
        place: Calibration(error, float(getattr(each, "duration", None) or 0))
        for (place, each), error in zip(known.items(), errors.tolist(), strict=True)
    }
    absent = [(q,) for q in range(width) if size == 1 and (q,) not in found]
    return found | dict.fromkeys(absent, Calibration(error=1.0))


@cache
def _standard_unitaries() -> dict[str, int]:
    from qiskit.circuit import Gate
    from qiskit.circuit.library import get_standard_gate_name_mapping

    gates = get_standard_gate_name_mapping().items()
    return {name: g.num_qubits for name, g in gates if isinstance(g, Gate) and g.num_qubits}


def _readout_rates(backend: BackendV2, width: int) -> np.ndarray:
    """The target holds only each qubit's mean error. IBM's properties hold the two directions."""
    measured = _calibrations(backend.target, "measure", width)
    properties: Any = backend.properties() if hasattr(backend, "properties") else None
    rates = np.zeros((width, 2))
    for qubit in range(width):
        rates[qubit] = mean = measured[qubit,].error
        known = properties.qubit_property(qubit) if hasattr(properties, "qubit_property") else {}
        with suppress(KeyError):
            both = known["prob_meas1_prep0"][0], known["prob_meas0_prep1"][0]
            if known["readout_error"][0] == mean:  # else the target was edited, and it rules
                rates[qubit] = both
    return rates


def _from_profile(profile: "DeviceProfile") -> Device:
    def each(value: Any, count: int = profile.qubits) -> np.ndarray:
        return np.broadcast_to(np.inf if value is None else value, count).astype(float)

    gates: dict[tuple[str, tuple[int, ...]], Calibration] = {}
    for qubit, error in enumerate(each(profile.one_qubit_error).tolist()):
        gates["rz", (qubit,)] = Calibration()
        gates["sx", (qubit,)] = gates["x", (qubit,)] = Calibration(
            error, profile.one_qubit_ns / 1e9
        )
    couplers = profile.couplers
    for pair, error in zip(
        couplers, each(profile.two_qubit_error, len(couplers)).tolist(), strict=True
    ):
        gates["cz", pair] = gates["cz", pair[::-1]] = Calibration(error, profile.two_qubit_ns / 1e9)
    readout = np.stack([each(profile.read_0_as_1), each(profile.read_1_as_0)], axis=1)
    t1, t2 = each(profile.t1_us) / 1e6, each(profile.t2_us) / 1e6
    return Device("the profile", ("rz", "sx", "x", "cz"), gates, t1, t2, readout)
