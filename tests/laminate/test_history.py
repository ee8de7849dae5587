import numpy as np
import pytest

from qkfail.errors import InputError
from qkfail.laminate import History, homogenise

CELL = {"width": 30.0, "height": 20.0, "thickness": 2.0}


def test_homogenised_stress_does_the_work_of_the_reactions():
    U, F = np.random.default_rng(0).normal(size=(2, 50, 4))
    strains, stresses = homogenise(U, F, **CELL)
    expected = np.column_stack([U[:, 0] / 30, U[:, 1] / 20, U[:, 2] / 30 + U[:, 3] / 20])
    np.testing.assert_allclose(strains, expected)
    np.testing.assert_allclose(stresses[:, :2], F[:, :2] / [2 * 20, 2 * 30])
    np.testing.assert_allclose((strains * stresses).sum(axis=1) * 1200, (U * F).sum(axis=1))


@pytest.mark.parametrize(
    "jumps", [[0, 0, 0, 0], [0.3, 0, 0, 0], [0.3, 0, 3e-35, -1.9e-35], [0, 0, 0.3, -0.2]]
)
def test_shear_stress_is_defined_without_shear_strain(jumps):
    _, stresses = homogenise([jumps], [[0, 0, 4 * 40, 6 * 60]], **CELL)
    assert stresses[0, 2] == pytest.approx(5)


def test_history_keeps_its_own_copy():
    strains = np.ones((2, 3))
    history = History("a", strains, strains)
    strains[0, 0] = 7
    assert history.strains[0, 0] == 1


@pytest.mark.parametrize("strains", [np.ones((2, 2)), np.ones((3, 3)), np.full((2, 3), np.nan)])
def test_bad_history_is_refused(strains):
    with pytest.raises(InputError, match="strains"):
        History("a", strains, np.ones((2, 3)))


def test_bad_cell_is_refused():
    with pytest.raises(InputError, match="thickness"):
        homogenise(np.ones((1, 4)), np.ones((1, 4)), width=1, height=1, thickness=0)
