"""What an earlier release paid for is not paid again. It wrote the ledgers of format 1 here."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from qkfail import HE2, IQP, PendingError, QuantumKernel
from qkfail.backends import IBM
from qkfail.kernels import AllPairs, Anchors, BitFlips, Landmarks, Projected, RandomBases

HERE = Path(__file__).parent
UNCHECKED = {"checks": 5, "max_error": None}
RUNS = {
    "all-pairs": (AllPairs(), 4),
    "twirled": (AllPairs(), 4),
    "anchors": (Anchors(4, **UNCHECKED), 20),
    "landmarks": (Landmarks(2, **UNCHECKED), 20),
    "random-bases": (RandomBases(9, **UNCHECKED), 4),
    "projected": (Projected(), 4),
    "bit-flips": (BitFlips(1), 4),
}


def query(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def test_format_1_is_read_as_it_is_and_upgraded_without_loss_by_the_first_new_job(lab):
    path = shutil.copy(HERE / "format-1.sqlite", lab.ledger.path)
    points = [[0.0, 0.5], [0.75, 0.25], [2.5, 2.0], [1.0, 1.0]]
    embeddings = HE2(2, 2, np.arange(8).reshape(2, 2, 2) / 4), IQP(2, 2)

    def read():
        return [QuantumKernel(e, IBM("ibm_small", 512, ledger=path))(points) for e in embeddings]

    grams, records, arrays = read(), lab.ledger.records(), query(path, "SELECT * FROM arrays")
    np.testing.assert_allclose(grams, [QuantumKernel(e)(points) for e in embeddings], atol=0.08)
    assert path.read_bytes() == (HERE / "format-1.sqlite").read_bytes()

    lab.kernel()(lab.X)
    assert query(path, "PRAGMA user_version") == [(2,)]
    assert lab.ledger.records()[:-1] == records
    assert set(arrays) < set(query(path, "SELECT * FROM arrays"))
    np.testing.assert_array_equal(read(), grams)


@pytest.mark.parametrize("name", RUNS)
def test_a_paid_run_of_any_scheme_is_free_under_todays_defaults(tmp_path, caplog, name):
    path = shutil.copy(HERE / "schemes-format-1.sqlite", tmp_path)
    scheme, count = RUNS[name]
    points = np.random.RandomState(0).uniform(0, 3, (20, 2))[:count]
    embedding = HE2(2, 2, (np.arange(8).reshape(2, 2, 2) + list(RUNS).index(name)) / 4)
    kernel = QuantumKernel(embedding, IBM("ibm_small", 128, ledger=path, copies=2), scheme)
    gram = kernel(points)  # with no budget and no account, any new job would raise
    kernel(points[:1], points)
    if name == "random-bases":  # the same outcomes now go into a better fit
        np.testing.assert_allclose(gram, QuantumKernel(embedding)(points), atol=0.1)
    else:
        np.testing.assert_allclose(gram, np.load(HERE / "schemes-format-1.npz")[name], atol=1e-6)
    assert caplog.text.count("measured without twirling") == (name != "twirled")


def test_asking_for_twirling_measures_a_plain_run_again(lab, caplog):
    lab.kernel()(lab.X)
    assert lab.kernel(twirling=None).price(lab.X).circuits == 0
    assert lab.kernel(twirling=True).price(lab.X).circuits == 36
    assert "without twirling" not in caplog.text  # which the user had chosen


def test_a_job_that_was_still_queued_is_collected(lab):
    lab.standin.hold()
    with pytest.raises(PendingError):
        lab.kernel(wait=0)(lab.X)
    (record,) = lab.ledger.records()
    plan = lab.ledger.arrays(record.tag, "plan")
    query(lab.ledger.path, "DELETE FROM arrays")
    old = {name: plan[name] for name in ("qubits", "rows", "first", "second", "draw")}
    lab.ledger.attach(record, "plan", old)
    query(lab.ledger.path, "PRAGMA user_version = 1")
    lab.standin.release()
    lab.assert_right_and_paid_once(lab.kernel(twirling=None, max_seconds=None).estimate(lab.X))
