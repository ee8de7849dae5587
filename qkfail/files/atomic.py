"""Write a file so that a crash leaves the old content or the new, never a part."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4


def write_atomically(path: str | os.PathLike[str], data: bytes | str | Iterable[str]) -> None:
    """Replace the file at `path` with `data` in one step. Text is written as UTF-8."""
    target = Path(path).resolve()  # through a symbolic link, as an ordinary write goes
    parts = [data] if isinstance(data, bytes | str) else data
    # Beside the target, because a rename is atomic only within one file system.
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
