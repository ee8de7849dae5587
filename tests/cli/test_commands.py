import os
import signal
import subprocess
import sys
import time
import webbrowser
from importlib import metadata
from pathlib import Path

import psutil
import pytest

from qkfail.cli import main

STUDY = """
splits = { folds = 3 }
kernels = { fixed = ["rbf:0.1", "rbf:0.3", "rbf:1", "rbf:3"] }
selection = { C = [1, 1e3] }
curves = { sizes = [0.5, 1], repeats = 2 }
"""


@pytest.fixture(autouse=True)
def folder():
    Path("small.toml").write_text(STUDY)


def test_help_loads_no_heavy_library():
    code = "import sys, qkfail.cli; qkfail.cli.main(['study', '--help']); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "--jobs" in output
    assert not {"numpy", "qiskit", "rich"} & set(output.split())


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"qkfail {metadata.version('qkfail')}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stduy", "No such command 'stduy'"),
        ("study --job 2", "--job"),
        ("study --jobs two", "valid integer"),
        ("study --jobs 0", "jobs must be a whole number of at least 1"),
        ("study papr", "built-in study (noise, paper, quick)"),
        ("study --data absent.csv", "absent.csv"),
        ("study --label y", "needs --data"),
        ("study --out small.toml", "cannot write to the folder small.toml"),
        ("study --out small.toml/inside", "cannot write to the folder"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(capsys, tmp_path, arguments, cause):
    assert main(arguments.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert cause in printed.err
    assert not (tmp_path / "results").exists()


def test_a_study_on_a_table_opens_its_report_only_when_asked(
    repository, tmp_path, capsys, monkeypatch
):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    table = str(repository / "experiments" / "spirals.csv")
    command = ["study", "small.toml", "--data", table, "--label", "arm", "--group", "batch", "-j1"]
    assert main(command) == 0
    printed = capsys.readouterr()
    assert "Whole groups held out" in printed.out
    assert "Cross-validating: 10 of 10" in printed.err
    assert not opened
    assert main([*command, "--open"]) == 0
    assert "(10 from an earlier run)" in capsys.readouterr().err
    assert opened == [(tmp_path / "results" / "small" / "report.html").as_uri()]


def stop_after_a_new_task(store, stop):
    before = len(list(store.glob("*.json")))
    process = subprocess.Popen(
        [sys.executable, "-m", "qkfail", "study", "small.toml", "--out", "two", "--jobs", "2"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test run in the background starts with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while len(list(store.glob("*.json"))) == before:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    assert len(psutil.Process(process.pid).children()) >= 2
    stop(process.pid)
    _, errors = process.communicate(timeout=60)  # the pipe closes when the last child has ended
    return process.returncode, errors


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_ctrl_c_and_a_kill_leave_no_worker_and_resume_to_the_same_results(tmp_path, capsys):
    store = tmp_path / "two" / "tasks"
    status, errors = stop_after_a_new_task(store, lambda pid: os.killpg(pid, signal.SIGINT))
    assert status == 130
    (message,) = (line for line in errors.splitlines() if not line.startswith("["))
    assert "run the same command to resume" in message

    status, errors = stop_after_a_new_task(store, lambda pid: os.kill(pid, signal.SIGKILL))
    assert status == -signal.SIGKILL
    assert "from an earlier run" in errors

    assert main(["study", "small.toml", "--out", "two", "--jobs", "1"]) == 0
    assert "from an earlier run" in capsys.readouterr().err
    assert main(["study", "small.toml", "--out", "one", "--jobs", "1"]) == 0
    for name in ("results.csv", "report.html"):
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()
