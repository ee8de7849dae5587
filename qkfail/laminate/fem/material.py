"""The constants of a unidirectional ply."""

from dataclasses import dataclass, fields

from qkfail.checks import finite_number, positive_number
from qkfail.errors import InputError

_MODULUS_OF = {"XT": "E1", "XC": "E1", "YT": "E2", "YC": "E2", "SL": "G12", "ST": "E2"}


@dataclass(frozen=True, kw_only=True)
class Material:
    """Moduli and strengths in MPa, and fracture energies in N/mm. Direction 1 is the fibres'."""

    E1: float
    E2: float
    G12: float
    nu12: float
    XT: float  # along the fibres, in tension and in compression
    XC: float
    YT: float  # across them
    YC: float
    SL: float  # longitudinal and transverse shear
    ST: float
    Gft: float  # of the fibres and of the matrix, in tension and in compression
    Gfc: float
    Gmt: float
    Gmc: float

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            check = finite_number if name == "nu12" else positive_number
            object.__setattr__(self, name, check(getattr(self, name), name))
        if abs(self.nu12) >= (limit := (self.E1 / self.E2) ** 0.5):
            raise InputError(
                f"nu12 = {self.nu12:g} is impossible: the stiffness is positive only while its "
                f"size is below sqrt(E1 / E2) = {limit:.3g}"
            )
        for strength, modulus in _MODULUS_OF.items():
            if getattr(self, strength) >= getattr(self, modulus):
                raise InputError(
                    f"{strength} = {getattr(self, strength):g} is impossible, since it is not "
                    f"below {modulus} = {getattr(self, modulus):g}: give both in MPa"
                )


IM7_8552 = Material(
    E1=161000,
    E2=11000,
    G12=5170,
    nu12=0.32,
    XT=2800,
    XC=1700,
    YT=60,
    YC=125,
    SL=90,
    ST=90,
    Gft=50,
    Gfc=50,
    Gmt=0.22,
    Gmc=0.72,
)
