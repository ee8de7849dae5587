import numpy as np
import pytest

from qkfail.laminate.fem import IM7_8552, Cell, Specimen
from qkfail.laminate.fem.elements import Elements
from qkfail.laminate.fem.equilibrium import Plate
from qkfail.laminate.fem.mesh import Grid, Mesh, rays


def plate_on(mesh, layup="[45/90/-45/0]s"):
    return Plate(Elements(mesh), IM7_8552, Specimen(layup=layup).plies)


def graded_mesh(cell, around, rings, depth):
    inner, outer, corner = rays(6, cell, cell, around)
    return Grid(inner, outer, corner, rings, np.full(len(inner), depth)).mesh()


def whole_cell(nodes, quads):
    """Opposite edge nodes tied by their rank along the edge, and the corners held."""
    anchors, owners, signs = nodes.copy(), np.arange(len(nodes)), np.ones(len(nodes), int)
    on_edges = np.zeros(len(nodes))
    for axis in 0, 1:
        across, along = nodes[:, axis], nodes[:, 1 - axis]
        sides = [np.flatnonzero(np.isclose(across, end)) for end in (across.min(), across.max())]
        low, high = (side[np.argsort(along[side])] for side in sides)
        owners[high], anchors[high, 1 - axis] = low, along[low]
        on_edges[[*low, *high]] += 1
    signs[on_edges == 2] = 0
    return Mesh(nodes, quads, np.ptp(nodes, axis=0).prod(), anchors, owners, signs)


def concentration(layup):
    """The stress at the top of a hole in a wide plate, under a unit stress along 1."""
    mesh = graded_mesh(300, 96, 60, 0.04)
    plate = plate_on(mesh, layup)
    state = plate.elastic(np.linalg.solve(plate.stiffness, [1, 0, 0]))
    stress = (plate.laminate_stiffness @ plate.elements.strains(state.motion))[0].reshape(-1, 4)
    at_corner = np.array([1 + 3**0.5 / 2, -0.5, 1 - 3**0.5 / 2, -0.5])
    top = np.flatnonzero(np.isclose(mesh.nodes, [0, 3]).all(axis=1))
    touching = np.argwhere(mesh.quads == top)
    return np.mean([stress[element] @ np.roll(at_corner, corner) for element, corner in touching])


def test_laminate_theory():
    stiffness = plate_on(Cell().mesh).laminate_stiffness
    expected = [[68425.6, 21725.1, 0], [21725.1, 68425.6, 0], [0, 0, 23350.3]]
    assert stiffness == pytest.approx(np.array(expected), rel=1e-5, abs=1e-6)


def test_lamination_parameters_give_an_unbalanced_stiffness():
    specimen, ply = Specimen(layup="[0/30_2/-75]s"), IM7_8552
    q11, q22, q12 = np.array([ply.E1, ply.E2, ply.nu12 * ply.E2]) / (
        1 - ply.nu12**2 * ply.E2 / ply.E1
    )
    u1 = (3 * q11 + 3 * q22 + 2 * q12 + 4 * ply.G12) / 8
    u2, u3 = (q11 - q22) / 2, (q11 + q22 - 2 * q12 - 4 * ply.G12) / 8
    cos2, sin2, cos4, sin4 = specimen.lamination_parameters
    stiffness = plate_on(Cell().mesh, specimen.layup).laminate_stiffness
    assert stiffness[0, 0] == pytest.approx(u1 + u2 * cos2 + u3 * cos4)
    assert stiffness[1, 1] == pytest.approx(u1 - u2 * cos2 + u3 * cos4)
    assert stiffness[0, 2] == pytest.approx(u2 / 2 * sin2 + u3 * sin4)
    assert stiffness[1, 2] == pytest.approx(u2 / 2 * sin2 - u3 * sin4)


def test_the_authors_mesh_has_the_stiffness_of_abaqus(reference_file):
    nodes, quads = (
        np.loadtxt(reference_file(f"open-hole/mesh-{part}.csv"), delimiter=",", skiprows=1)[:, 1:]
        for part in ("nodes", "quads")
    )
    stiffness = plate_on(whole_cell(nodes, quads.astype(int))).stiffness
    direct = stiffness[[0, 1, 0, 2], [0, 1, 1, 2]]
    assert direct == pytest.approx([62635, 62722, 19794, 21279], rel=0.005)
    assert stiffness[:2, 2] == pytest.approx([999, 1008], rel=0.02)


@pytest.mark.parametrize(("element_size", "tolerance"), [(1, 0.01), (0.2, 0.001)])
def test_a_matched_mesh_has_the_converged_stiffness(element_size, tolerance):
    expected = np.array([[62517, 19814, 0], [19814, 62517, 0], [0, 0, 21162]])
    stiffness = Cell(Specimen(element_size=element_size)).stiffness
    assert stiffness == pytest.approx(expected, rel=tolerance, abs=1e-5)


def test_kirsch():
    assert concentration("[45/90/-45/0]s") == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("layup", ["[0_2/±45]s", "[±30]s"])
def test_lekhnitskii(layup):
    (s11, s12, _), (_, s22, _), (*_, s66) = np.linalg.inv(
        plate_on(Cell().mesh, layup).laminate_stiffness
    )
    expected = 1 + np.sqrt(2 * (np.sqrt(s22 / s11) + s12 / s11) + s66 / s11)
    assert abs(expected - 3) > 0.1
    assert concentration(layup) == pytest.approx(expected, rel=0.02)


def test_half_of_the_cell_stands_for_the_whole():
    specimen = Specimen(layup="[0/30/90]s", hole_diameter=9, width=44)
    half = Cell(specimen)
    both = np.vstack([half.mesh.nodes, -half.mesh.nodes]).round(9) + 0.0
    nodes, number = np.unique(both, axis=0, return_inverse=True)
    quads = number[np.vstack([half.mesh.quads, half.mesh.quads + len(half.mesh.nodes)])]
    whole = Cell(specimen)
    whole._plate = plate_on(whole_cell(nodes, quads), specimen.layup)
    assert half.stiffness == pytest.approx(whole.stiffness, rel=1e-7)
    strains = [cell.load([1, -0.2, 0.7]).failure_strain for cell in (half, whole)]
    assert strains[0] == pytest.approx(strains[1], rel=0.03)
