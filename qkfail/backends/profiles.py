"""The TOML profiles of a backend and of a made-up device."""

from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from qkfail.limits import MOST_QUBITS
from qkfail.settings import RelativePath, Section, Size

_Rate = Annotated[float, Field(ge=0, le=1)]
_Positive = Annotated[float, Field(gt=0)]


class DeviceProfile(Section):
    """Each rate or time is one number, or a list with one for each qubit or coupler."""

    qubits: int = Field(ge=1, le=MOST_QUBITS)
    coupling: Literal["line", "ring", "full"] | list[list[int]] = "line"
    one_qubit_error: _Rate | list[_Rate] = 0.0
    two_qubit_error: _Rate | list[_Rate] = 0.0
    read_0_as_1: _Rate | list[_Rate] = 0.0
    read_1_as_0: _Rate | list[_Rate] = 0.0
    t1_us: _Positive | list[_Positive] | None = None
    t2_us: _Positive | list[_Positive] | None = None
    one_qubit_ns: _Positive = 32.0
    two_qubit_ns: _Positive = 84.0

    @property
    def couplers(self) -> list[tuple[int, ...]]:
        if isinstance(self.coupling, list):
            return [tuple(pair) for pair in self.coupling]
        if self.coupling == "full":
            return list(combinations(range(self.qubits), 2))
        closed = self.coupling == "ring" and self.qubits > 2
        return [(q, (q + 1) % self.qubits) for q in range(self.qubits - 1 + closed)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        couplers = self.couplers
        for pair in couplers:
            if (
                len(pair) != 2
                or pair[0] == pair[1]
                or not 0 <= min(pair) <= max(pair) < self.qubits
            ):
                raise ValueError(
                    f"coupler {list(pair)} must join two of qubits 0 to {self.qubits - 1}"
                )
        if len(set(map(frozenset, couplers))) < len(couplers):
            raise ValueError("coupling lists a coupler twice")
        for name, value in self:
            expected = len(couplers) if name == "two_qubit_error" else self.qubits
            if name != "coupling" and isinstance(value, list) and len(value) != expected:
                raise ValueError(f"{name} must be one number or {expected}, not {len(value)}")
        return self


class BackendProfile(Section):
    backend: Literal["statevector", "shots", "aer", "emulator", "ibm"] = "emulator"
    device: DeviceProfile | str | None = None
    shots: int = Field(default=1024, ge=1)
    seed: int | None = Field(default=None, ge=0)
    readout: Literal["exact", "m3", "none"] = "exact"
    noise_scale: float = Field(default=1.0, ge=0)
    gate_noise: bool = True
    relaxation: bool = True
    readout_noise: bool = True
    packed: bool = False
    gpu: bool = False
    memory_limit: Size | None = None
    max_seconds: float | None = Field(default=None, ge=0)
    ledger: RelativePath | None = None
    instance: str | None = None
    equalize: bool = True
    copies: int | None = Field(default=None, ge=1)
    twirling: bool = False
    dynamical_decoupling: bool | str = False

    def arguments(self) -> dict[str, Any]:
        """The backend's arguments that the file sets."""
        given = {name: getattr(self, name) for name in self.model_fields_set - {"backend"}}
        return given | ({"readout": None} if self.readout == "none" else {})
