import os
import signal
from pathlib import Path

import pytest
from distributed import LocalCluster

from qkfail import InputError
from qkfail.experiments import cluster as remote
from qkfail.experiments import on_cluster, run_study
from qkfail.experiments.simulate import paths

STUDY = """
data = { per_path = 4 }
kernels = { trained = ["he2:3x2"] }
alignment = { runs = 1 }
selection = { C = [1, 100] }
curves = { sizes = [0.5, 1], repeats = 2 }
"""


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as started:
        yield started


def test_load_paths_equal_those_of_one_machine(run, cluster, monkeypatch):
    Path("plate.toml").write_text('layup = "[0/90]s"\nhole_diameter = 2\nwidth = 10\nheight = 10')
    assert run("simulate plate.toml --even 4 -o here -j 1").status == 0
    monkeypatch.setattr(paths, "_cell", None)  # so that nothing can be solved in this process
    command = f"simulate plate.toml --even 4 -o there -j 1 --cluster {cluster.scheduler_address}"
    assert run(command).status == 0
    here, there = (
        {file.name: file.read_bytes() for file in Path(out).glob("*.txt")}
        for out in ("here", "there")
    )
    assert len(here) == 4 and here == there


def test_a_study_outlives_a_killed_worker_with_the_same_results(cluster, tmp_path):
    (file := tmp_path / "study.toml").write_text(STUDY)
    victims = [next(iter(cluster.workers.values())).pid]

    def kill_once(stage, done, total):
        if victims and 0 < done < total - 1:
            os.kill(victims.pop(), signal.SIGKILL)

    with on_cluster(cluster.scheduler_address):
        there = run_study(file, tmp_path / "there", progress=kill_once)
    here = run_study(file, tmp_path / "here", jobs=1)
    assert not victims and there.table.read_bytes() == here.table.read_bytes()


def test_a_worker_with_another_version_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(remote, "_version", lambda: "0.0.1")
    with on_cluster(cluster.scheduler_address), pytest.raises(InputError, match=r"has 0\.0\.1"):
        list(remote.remotely(abs, [-1]))


def test_a_bad_address_is_one_error(run):
    ran = run("simulate -o out --cluster nonsense://x")
    assert ran.status == 2 and "no Dask scheduler" in ran.err and not Path("out").exists()
