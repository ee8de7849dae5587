import numpy as np
import pytest

from qkfail.errors import InputError
from qkfail.laminate import (
    History,
    failed_rows,
    failure_strain,
    sample_histories,
    stiffness_ratio,
)

LOAD = np.array([[1.0], [2], [3], [4]])
SOFTENING = np.array([1, 0.95, 0.85, 0.5])


def softening(component, strain, stress, kept=SOFTENING):
    stresses = LOAD * stress
    stresses[:, component] *= kept
    return History("ray", LOAD * strain, stresses)


def test_minimum_sees_a_component_that_dominant_does_not():
    history = softening(1, [1, 0.5, 0.2], [60, 40, 9])
    np.testing.assert_allclose(stiffness_ratio(history), SOFTENING)
    np.testing.assert_allclose(stiffness_ratio(history, "dominant"), 1)
    assert failure_strain(history, "dominant") is None


@pytest.mark.parametrize(
    ("strain", "component"), [([1, 0, 1.9], 0), ([1, 0, 2], 0), ([1, 0, 2.1], 2), ([-1, 1, 0], 0)]
)
def test_dominant_compares_tensor_shear_and_takes_the_first_on_a_tie(strain, component):
    history = softening(component, strain, strain)
    np.testing.assert_allclose(stiffness_ratio(history, "dominant"), SOFTENING)


@pytest.mark.parametrize(("threshold", "load"), [(0.9, 2.5), (0.975, 1.5), (0.85 - 0.07, 3.2)])
def test_failure_strain_is_interpolated(threshold, load):
    history = softening(0, [1, 0, 0], [60, 20, 0])
    np.testing.assert_allclose(failure_strain(history, threshold=threshold), [load, 0, 0])


def test_failure_outlasts_a_recovery():
    history = softening(0, [1, 0, 0], [60, 20, 0], kept=[1, 0.8, 1, 1])
    assert failed_rows(history).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("strain", "stress"), [([1, 1e-33, 0], [60, 20, 0]), ([1, -0.3, 0], [60, 0.01, 0])]
)
def test_round_off_strain_and_cancelled_stress_do_not_count(strain, stress):
    np.testing.assert_allclose(stiffness_ratio(softening(1, strain, stress)), 1)


@pytest.mark.parametrize("rule", ["minimum", "dominant"])
@pytest.mark.parametrize("zero", [0, 1e-35])
def test_an_unloaded_first_row_changes_nothing(rule, zero):
    ray = softening(0, [1, 0, 0], [60, 20, 0])
    first = np.full((1, 3), zero)
    history = History("ray", np.vstack([first, ray.strains]), np.vstack([first, ray.stresses]))
    np.testing.assert_allclose(stiffness_ratio(history, rule), [1, *SOFTENING])


def test_only_the_authors_recipe_fails_a_ratio_on_the_threshold():
    history = softening(0, [1, 0, 0], [64, 0, 0], kept=[1, 0.5, 0.5, 0.25])
    for options, first_failed in ({}, 4), ({"recipe": "authors"}, 2):
        data = sample_histories([history], threshold=0.5, per_path=200, **options)
        assert data.X[data.failed, 0].min() == first_failed


def test_history_without_stiffness_is_refused():
    with pytest.raises(InputError, match="'ray' has no initial stiffness"):
        stiffness_ratio(softening(0, [1, 0, 0], [0, 0, 0]))
