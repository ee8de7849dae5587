"""The time and peak memory of what users call, at three sizes."""

import calls  # isort: skip

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

SIZES = (160, 1568, 15_680)


def cell(arguments, folder, times_itself):
    """Run one process to its end."""
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=out, stderr=errors
        )
        _, status, usage = os.wait4(child.pid, 0)
        out.seek(0), errors.seek(0)
        if status:
            message = errors.read()
            assert "of memory" in message, message
            return "refused"
        seconds = float(out.read()) if times_itself else usage.ru_utime + usage.ru_stime
    rounded = float(f"{seconds:.2g}")
    return f"{rounded:g} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def python_cell(call, count, folder):
    return cell([calls.__file__, call, str(count)], folder, times_itself=True)


def rows():
    yield f"| Call | {' | '.join(f'{size:,} points' for size in SIZES)} |"
    yield "|---" * (1 + len(SIZES)) + "|"
    with TemporaryDirectory() as root:
        folders = {size: Path(root, str(size)) for size in SIZES}
        for size, folder in folders.items():
            folder.mkdir()
            calls.write_tables(folder, size)
        for name, call in calls.PYTHON.items():
            cells = (python_cell(call, size, root) for size in SIZES)
            yield f"| {name} | {' | '.join(cells)} |"
        for command in calls.COMMANDS:
            arguments = ["-m", "qkfail", *command.split()]
            cells = (cell(arguments, folder, False) for folder in folders.values())
            yield f"| `qkfail {command}` | {' | '.join(cells)} |"
