import numpy as np
import pytest
from scipy.stats import binomtest, sem
from sklearn import metrics

from qkfail.errors import InputError
from qkfail.learning.metrics import accuracy_interval, accuracy_stderr, classification_scores


def noisy_labels(names):
    rng = np.random.default_rng(0)
    truth = rng.choice(names, 200)
    return truth, np.where(rng.random(200) < 0.3, rng.choice(names, 200), truth)


@pytest.mark.parametrize(("positive", "negative"), [("failed", "safe"), (0, 1), (True, False)])
def test_two_classes_match_scikit_learn(positive, negative):
    pair = noisy_labels([positive, negative])
    assert classification_scores(*pair, positive) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(*pair),
            "jaccard": metrics.jaccard_score(*pair, pos_label=positive),
            "precision": metrics.precision_score(*pair, pos_label=positive),
            "recall": metrics.recall_score(*pair, pos_label=positive),
            "specificity": metrics.recall_score(*pair, pos_label=negative),
        }
    )


def test_several_classes_are_macro_averaged():
    truth, predicted = noisy_labels(["a", "b", "c"])
    rest = [metrics.recall_score(truth != name, predicted != name) for name in "abc"]
    assert classification_scores(truth, predicted) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, predicted),
            "jaccard": metrics.jaccard_score(truth, predicted, average="macro"),
            "precision": metrics.precision_score(truth, predicted, average="macro"),
            "recall": metrics.recall_score(truth, predicted, average="macro"),
            "specificity": np.mean(rest),
        }
    )


def test_never_predicting_a_class_is_not_rewarded():
    assert classification_scores([0, 0, 1, 1], [0, 0, 0, 0])["precision"] == 0.25


def test_recall_of_an_absent_class_is_undefined():
    scores = classification_scores([0, 0], [0, 1], positive=1)
    assert np.isnan(scores["recall"])
    assert scores["specificity"] == 0.5


def test_stderr_of_independent_rows_is_that_of_a_mean():
    truth, predicted = noisy_labels([0, 1])
    assert accuracy_stderr(truth, predicted) == pytest.approx(sem(truth == predicted))


def test_copies_within_a_group_do_not_shrink_the_stderr():
    truth, predicted = noisy_labels([0, 1])
    copies = (np.repeat(column, 5) for column in (truth, predicted, np.arange(200)))
    assert accuracy_stderr(*copies) == pytest.approx(sem(truth == predicted))
    assert np.isnan(accuracy_stderr(truth, predicted, np.zeros(200)))


@pytest.mark.parametrize("correct", [0, 20, 35, 36])
def test_interval_is_wilsons_even_for_a_perfect_score(correct):
    accuracy = correct / 36
    interval = accuracy_interval(accuracy, np.sqrt(accuracy * (1 - accuracy) / 36), 36)
    wilson = binomtest(correct, 36).proportion_ci(method="wilson")
    assert interval == pytest.approx(tuple(wilson), abs=1e-7)


@pytest.mark.parametrize("pair", [([], []), ([0, 1], [0]), ([[0]], [[0]])])
def test_mismatched_rows_are_refused(pair):
    with pytest.raises(InputError, match="shapes"):
        classification_scores(*pair)
