import numpy as np
import pytest

from qkfail.laminate.fem import IM7_8552 as PLY
from qkfail.laminate.fem.damage import Plies


def stresses_along(strains, length):
    point = Plies(PLY, np.array([length]))
    return np.array([point.load(np.array(strain)[:, None])[:, 0] for strain in strains])


@pytest.mark.parametrize(
    ("axis", "sign", "length", "strength", "energy"),
    [
        (0, 1, 1, PLY.XT, PLY.Gft),
        (0, 1, 0.5, PLY.XT, PLY.Gft),
        (0, -1, 1, PLY.XC, PLY.Gfc),
        (1, 1, 0.5, PLY.YT, PLY.Gmt),
        (1, -1, 0.5, PLY.YC, PLY.Gmc),
        (2, 1, 0.1, PLY.SL, PLY.Gmt),
    ],
)
def test_one_point_peaks_at_its_strength_and_spends_its_energy(
    axis, sign, length, strength, energy
):
    strains = np.linspace(0, 2.1 * energy / strength / length, 1500)
    stresses = sign * stresses_along(np.outer(strains, sign * np.eye(3)[axis]), length)[:, axis]
    assert stresses.max() == pytest.approx(strength, rel=0.01)
    assert np.trapezoid(stresses, strains) * length == pytest.approx(energy, rel=0.01)


def test_damage_stays_on_unloading_and_a_crack_closes_in_compression():
    peak, back, closed = stresses_along([[0.025, 0, 0], [0.005, 0, 0], [-0.005, 0, 0]], 1.0)[:, 0]
    assert peak < 0.7 * PLY.XT
    assert back == pytest.approx(peak / 5)
    assert closed == pytest.approx(-0.005 * PLY.E1, rel=0.01)


def test_an_element_too_large_for_its_energy_softens_by_three_tenths():
    onset = PLY.YT / PLY.E2
    stresses = stresses_along(np.outer([1.01, 1.15, 1.31], [0, onset, 0]), 5.0)[:, 1]
    assert stresses[1:] == pytest.approx([PLY.YT / 2, 0], abs=0.03 * PLY.YT)
