from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import Statevector
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import MinMaxScaler

from qkfail import HE2, QuantumKernel
from qkfail.backends import Shots
from qkfail.cli import main
from qkfail.kernels import AllPairs

X, NEW = np.split(np.random.default_rng(0).uniform(0, 3, (24, 3)).round(3), [20])


@pytest.fixture(autouse=True)
def folder():
    pd.DataFrame(X, columns=[*"abc"]).to_csv("train.csv", index=False)
    pd.DataFrame(NEW, columns=[*"abc"])[[*"cab"]].to_csv("new.csv", index=False)
    pd.DataFrame(X / 300, columns=["e11", "e22", "g12"]).to_csv("strains.csv", index=False)
    Path("link.csv").symlink_to("train.csv")
    Path("folder.npy").mkdir()


@pytest.fixture
def gram(capsys):
    def run(arguments):
        assert main(["gram", *arguments.split()]) == 0
        printed = capsys.readouterr()
        matrix = np.loadtxt(StringIO(printed.out), delimiter=",", ndmin=2) if printed.out else None
        return matrix, printed.err

    return run


def test_values_are_angles(gram):
    circuit = HE2(3, 2, seed=4).template(3)
    theta = HE2(3, 2, seed=4).theta.ravel()
    bound = (dict(zip(circuit.parameters, [*0.5 * x, *theta], strict=True)) for x in X)
    states = np.array([Statevector(circuit.circuit.assign_parameters(b)).data for b in bound])
    matrix, summary = gram("train.csv --kernel he2:3x2 --theta-seed 4 --bandwidth 0.5")
    assert matrix == pytest.approx(np.abs(states.conj() @ states.T) ** 2, abs=1e-12)
    assert "not scaled" in summary


def test_scaling_is_fitted_to_the_training_table_and_columns_match_by_name(gram):
    scaler = MinMaxScaler((0, np.pi)).fit(X[:, :2])
    matrix, _ = gram("new.csv --against train.csv --kernel rbf:0.3 --scale --features a,b")
    expected = rbf_kernel(scaler.transform(NEW[:, :2]), scaler.transform(X[:, :2]), gamma=0.3)
    assert matrix == pytest.approx(expected)


def test_files_hold_the_estimate_and_its_errors(gram):
    printed, summary = gram("train.csv --backend shots:100 --seed 3 -o K.npy --stderr E.csv")
    expected = QuantumKernel(HE2(6, 3), Shots(100, seed=3)).estimate(X)
    assert printed is None
    assert np.array_equal(np.load("K.npy"), expected.values)
    assert np.array_equal(np.loadtxt("E.csv", delimiter=","), expected.stderr)
    assert f"{20 * 21 // 2 * 100:,} shots" in summary
    assert f"kept {expected.repair.rank} of 20" in summary


def test_without_a_seed_new_rows_rest_on_the_same_training_matrix(gram):
    options = "--kernel he2:3x1 --backend shots:50 --depolarizing split --repair threshold"
    kernel = QuantumKernel(HE2(3, 1), Shots(50, seed=0), AllPairs("threshold", "split"))
    assert np.array_equal(gram(f"train.csv {options}")[0], kernel(X))
    assert np.array_equal(gram(f"new.csv --against train.csv {options}")[0], kernel(NEW, X))


def test_readout_and_repair_can_be_switched_off(gram):
    Path("chip.toml").write_text("shots = 20000\n[device]\nqubits = 3\nread_0_as_1 = 0.1")
    command = "train.csv --kernel he2:3x1 --backend chip.toml --repair none"
    assert gram(command)[0].diagonal().mean() == pytest.approx(1, abs=0.01)
    matrix, summary = gram(f"{command} --readout none --raw --noise-model calibration")
    assert matrix.diagonal().mean() == pytest.approx(0.9**3, abs=0.01)
    assert "No repair" in summary


def test_tiny_values_pass_once_their_scale_is_stated_and_so_does_one_row(gram):
    assert gram("strains.csv --scale")[0].min() < 0.5
    assert gram("strains.csv --bandwidth 1")[0].min() > 0.99
    Path("one.csv").write_text("a,b\n0.1,0.2\n")
    assert gram("one.csv --backend shots:10")[0].tolist() == [[1]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("strains.csv", "look unscaled, as raw strains"),
        ("strains.csv --backend shots:64", "pass --scale"),
        ("strains.csv --kernel rbf", "or a larger gamma"),
        ("train.csv -o link.csv", "is an input"),
        ("new.csv --against train.csv --stderr train.csv", "is an input"),
        ("train.csv -o K.npy --stderr ./K.npy", "two outputs"),
        ("absent.csv -o K.txt", "must end in .npy or .csv"),
        ("absent.csv -o nowhere/K.npy", "cannot write nowhere/K.npy"),
        ("train.csv -o folder.npy", "not an ordinary file"),
        ("absent.csv -o K.npy", "absent.csv"),
        ("strains.csv --against train.csv", "no feature column called 'a'"),
        ("train.csv --kernel he3", "unknown kernel"),
        ("train.csv --kernel he2:2x1", "unused"),
        ("train.csv --backend shots:0", "shots must be a whole number"),
        ("train.csv --backend shots --seed -1", "seed must be a whole number"),
        ("train.csv --backend shots --readout m3", "takes no --readout"),
        ("train.csv --repair clip", "--repair must be one of 'floor'"),
        ("train.csv --kernel rbf --backend shots", "classical kernel, so it takes no --backend"),
        ("train.csv --theta-seed -1", "--theta-seed must be a whole number"),
        ("train.csv --scale --ranges 0:1,0:1,0:1", "--scale does not apply"),
        ("train.csv --bandwidth nan", "bandwidth must be a finite number"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(capsys, arguments, cause):
    def files():
        return {file: file.read_bytes() for file in Path().iterdir() if file.is_file()}

    before = files()
    assert main(["gram", *arguments.split()]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert cause in printed.err
    assert files() == before
