"""The options that choose a kernel, for every command that takes one.

`qkfail.experiments.choices.make_kernel` reads their values.
"""

from typing import Annotated, Any

import typer


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


Kernel = Annotated[
    str, _option("--kernel", "NAME", "Such as he2:6x3, iqp:4x2, rbf:0.1 or a .qasm file.")
]
Backend = Annotated[
    str | None,
    _option(
        "--backend",
        "NAME",
        "Such as shots:1024, emulator:fez:1024, aer:fez:1024 or a .toml profile.  "
        "[default: statevector]",
    ),
]
Bandwidth = Annotated[
    float | None, _option("--bandwidth", "FACTOR", "Multiply the angles by this.  [default: 1]")
]
Seed = Annotated[
    int | None, _option("--seed", "N", "Seed of the shots.  [default: the profile's, or 0]")
]
ThetaSeed = Annotated[int, _option("--theta-seed", "N", "Seed of the circuit's own angles.")]
Readout = Annotated[
    str | None,
    _option(
        "--readout", "METHOD", "A device's readout correction: exact, m3 or none.  [default: exact]"
    ),
]
Repair = Annotated[
    str | None,
    _option("--repair", "METHOD", "floor, threshold, tikhonov, nearest or none.  [default: floor]"),
]
Depolarizing = Annotated[
    str | None,
    _option("--depolarizing", "METHOD", "single, average, split or none.  [default: none]"),
]
