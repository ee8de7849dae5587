"""A matrix as a .npy or .csv file."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np

from qkfail.errors import InputError
from qkfail.files import write_atomically
from qkfail.files.export import check_output
from qkfail.memory import require_memory

_BYTES_PER_ENTRY = {".npy": 8, ".csv": 25}


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace another."""
    for index, file in enumerate(outputs):
        if any(_same(file, other) for other in inputs):
            raise InputError(f"{file} is an input, so it cannot be an output too")
        if any(_same(file, other) for other in outputs[:index]):
            raise InputError(f"{file} is named for two outputs")
        check_output(file, (), tuple(_BYTES_PER_ENTRY))


def write_matrix(matrix: np.ndarray, file: Path) -> None:
    suffix, buffer = file.suffix.lower(), BytesIO()
    require_memory(_BYTES_PER_ENTRY[suffix] * matrix.size, f"writing {file}")
    if suffix == ".npy":
        np.save(buffer, matrix, allow_pickle=False)
    else:
        write_csv(matrix, buffer)
    write_atomically(file, buffer.getvalue())


def write_csv(matrix: np.ndarray, stream: IO[Any]) -> None:
    """No header, and enough digits to read back every bit."""
    np.savetxt(stream, matrix, fmt="%.17g", delimiter=",")


def _same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
