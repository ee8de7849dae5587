from hashlib import sha256
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

from qkfail.errors import InputError
from qkfail.laminate import failed_rows, failure_strain, load_open_hole, open_hole_histories

UNBROKEN = ["Ea4999_Eb10000_Es-5000", "Ea4999_Eb10000_Es0"]


def test_archive_is_the_one_credited():
    data = files("qkfail.laminate") / "data"
    digest = sha256((data / "StrainStressData.zip").read_bytes()).hexdigest()
    assert digest in (data / "CREDIT.md").read_text()
    assert "Apache License" in (data / "LICENSE-Apache-2.0.txt").read_text()
    assert sum(len(history.strains) for history in open_hole_histories()) == 51_514


def test_failure_matches_the_reference_envelope(reference_file):
    envelope = pd.read_csv(reference_file("open-hole/envelope.csv"), index_col="path")
    assert [history.name for history in open_hole_histories()] == list(envelope.index)
    for history in open_hole_histories():
        row = envelope.loc[history.name]
        failed = failed_rows(history, "dominant")
        assert (failed.argmax() if failed.any() else -1) == row.first_failed_row
        for rule, load in ("dominant", row.lam_dominant), ("minimum", row.lam_min):
            if np.isnan(load):
                assert failure_strain(history, rule) is None
            else:
                end = row.to_numpy()[:3]
                np.testing.assert_allclose(failure_strain(history, rule), load * end, atol=2e-8)


def test_authors_recipe_gives_the_reference_table(reference_file):
    table = pd.read_csv(reference_file("open-hole/labelled-1960.csv"))
    data = load_open_hole(recipe="authors")
    np.testing.assert_allclose(data.X, table[["eps11", "eps22", "eps12"]], rtol=1e-8, atol=1e-20)
    assert data.failed.tolist() == (table.failed == 1).tolist()
    assert data.paths.tolist() == table.path.tolist()


@pytest.mark.parametrize(
    ("options", "wrong"), [({}, 0), ({"rule": "dominant"}, 0), ({"recipe": "authors"}, 10)]
)
def test_unbroken_paths_fail_only_in_the_authors_recipe(options, wrong):
    data = load_open_hole(**options)
    assert data.X.shape == (1960, 3) and data.failed.dtype == bool
    for path in set(data.paths):
        assert (data.paths == path).sum() == 20
        assert data.failed[data.paths == path].sum() == (wrong if path in UNBROKEN else 10)


@pytest.mark.parametrize("options", [{}, {"rule": "dominant", "threshold": 0.7}])
def test_rows_lie_on_the_right_side_of_the_failure_strain(options):
    data = load_open_hole(3, per_path=40, **options)
    for history in open_hole_histories():
        limit, rows = failure_strain(history, **options), data.paths == history.name
        reach = np.inf if limit is None else np.linalg.norm(limit)
        assert ((np.linalg.norm(data.X[rows], axis=1) > reach) == data.failed[rows]).all()


def test_callers_cannot_change_what_later_callers_get():
    first = load_open_hole(1)
    kept = first.X.copy()
    first.X[:] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        open_hole_histories()[0].strains.setflags(write=True)
    assert np.array_equal(load_open_hole(1).X, kept)
    assert not np.array_equal(load_open_hole(2).X, kept)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rule": "max"}, "rule must be one of"),
        ({"recipe": "paper"}, "recipe must be one of"),
        ({"recipe": "authors", "rule": "minimum"}, "uses the rule 'dominant'"),
        ({"threshold": 90}, "between 0 and 1"),
        ({"threshold": np.nan}, "finite"),
        ({"per_path": 5}, "even"),
        ({"per_path": 10**13}, "memory"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        load_open_hole(**options)
