import pickle
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from qkfail import HE2, QuantumKernel
from qkfail.backends import Emulator, Statevector
from qkfail.experiments.choices import Measuring
from qkfail.experiments.comparison.protocol import run_comparison
from qkfail.experiments.comparison.report import findings, render_comparison, summarise_comparison
from qkfail.experiments.running.tasks import Runner, quietly
from qkfail.experiments.studies.study import prepare_study

ONE = "{ fixed = ['he2:2x2'] }"


def test_scores_and_errors_match_scikit_learn_on_one_shared_matrix(run_small, table):
    outcome = run_small(kernels=ONE, backend="'shots:64'")
    (measured,) = set(outcome.measurements.values())
    exact = QuantumKernel(HE2(2, 2))(MinMaxScaler((0, np.pi)).fit_transform(table[["a", "b"]]))
    noisy, y = measured.replay.values, table.failed.to_numpy()
    assert measured.true_error == pytest.approx(np.sqrt(np.mean((noisy - exact) ** 2)))
    assert measured.shots == outcome.price.shots == 64 * 100 * 101 // 2

    for split in outcome.plan.splits:
        for stage, gram in ("test", noisy), ("exact", exact):
            svc, folds = SVC(kernel="precomputed", tol=1e-6), PredefinedSplit(split.folds)
            search = GridSearchCV(svc, {"C": [1, 100]}, cv=folds)
            search.fit(gram[np.ix_(split.train, split.train)], y[split.train])
            row = outcome.rows(stage, split, "he2:2x2").iloc[0]
            assert row["C"] == search.best_params_["C"]
            assert row.accuracy == search.score(
                gram[np.ix_(split.test, split.train)], y[split.test]
            )

    control = measured.references["control"].values
    assert np.linalg.eigvalsh(control) == pytest.approx(np.linalg.eigvalsh(noisy), abs=1e-9)
    assert abs(np.corrcoef(control.ravel(), exact.ravel())[0, 1]) < 0.25


def test_a_trained_circuit_is_aligned_on_its_own_splits_training_rows(run_small, table):
    settings = {"kernels": "{ trained = ['he2:2x2'] }", "backend": "'shots:64'"}
    outcome = run_small(**settings)
    first, second = outcome.measurements.values()
    assert not np.array_equal(*(m.matrix.kernel.embedding.theta for m in (first, second)))
    for split, measured in zip(outcome.plan.splits, (first, second), strict=True):
        X, y = measured.matrix.X[split.train], table.failed.to_numpy()[split.train]
        signs = np.outer(2 * y - 1, 2 * y - 1)
        gram = QuantumKernel(measured.matrix.kernel.embedding)(X)
        reached = outcome.rows("alignment", split, "he2:2x2 trained").alignment.iloc[-1]
        assert reached == pytest.approx((gram * signs).sum() / np.linalg.norm(gram) / len(y))


def test_the_anchors_control_is_the_same_for_any_circuit(run_small):
    kernels = "{ fixed = ['he2:2x2', 'iqp:2x1'] }"
    outcome = run_small(kernels=kernels, backend="'shots'", scheme="'anchors:30'", max_error="0.3")
    first, second = set(outcome.measurements.values())
    assert np.array_equal(first.references["control"].values, second.references["control"].values)
    assert not np.allclose(first.replay.values, second.replay.values, atol=0.1)


@pytest.mark.parametrize("scheme", ["landmarks:12", "random-bases", "projected", "bit-flips"])
def test_every_scheme_is_compared_with_the_kernel_that_it_estimates(run_small, scheme):
    outcome = run_small(kernels=ONE, backend="'shots:4096'", scheme=f"'{scheme}'")
    assert outcome.results.kernel_error.dropna().between(1e-4, 0.04).tolist() == [True, True]


@pytest.mark.usefixtures("unrendered")
def test_a_circuit_too_wide_to_simulate_has_no_exact_twin(run_small, table, tmp_path, monkeypatch):
    monkeypatch.setattr(Statevector, "is_quick", lambda *arguments: False)
    outcome = run_small(kernels=ONE, backend="'shots'")
    assert not outcome.results.stage.str.startswith("exact").any()
    page = render_comparison(outcome, tmp_path / "small.toml")
    assert "the true error is unknown" in page
    assert "Fixed from unlabelled rows" in page


def test_a_packed_rehearsal_does_not_depend_on_the_workers(write_study, monkeypatch):
    def as_workers_might(workers, function, tasks, on_result):
        for task in reversed(tasks):
            on_result(function(pickle.loads(pickle.dumps(task))))

    def run():
        plan = prepare_study(file, None, None, None, None, 1, Measuring(packed=True)).plan
        return run_comparison(plan, Runner(Path(mkdtemp(dir=".")), 1, quietly))

    file = write_study(kernels=ONE, backend="'emulator:lagos:128'", scheme="'landmarks:12'")
    one = run()
    monkeypatch.setattr("qkfail.experiments.running.tasks.run_on_cores", as_workers_might)
    two = run()
    assert one.results.equals(two.results)
    assert "On ibm_lagos the study is priced at" in summarise_comparison(one)
    assert "On ibm_lagos the study is priced at" in findings(one)[1].lead
    assert "emulated chip 0. Another chip" in findings(one)[1].detail


def test_a_resumed_study_reuses_no_score_of_another_noise_model(run_small, tmp_path):
    def run(model):
        (tmp_path / "chip.toml").write_text(
            f"model = '{model}'\n[device]\nqubits = 2\ntwo_qubit_error = 0.03"
        )
        results = run_small(kernels=ONE, backend="'chip.toml'").results
        return set(results.query("stage == 'validation' and C == 100").duality_gap)

    assert run("calibration").isdisjoint(run("realistic"))


def test_the_ready_study_is_a_rehearsal_that_fits_in_600_seconds(planned, repository):
    plan = planned(repository / "experiments" / "device.toml")
    assert isinstance(plan.backend, Emulator)
    assert plan.backend.packed
    (kernel,) = (contender.kernel for contender in plan.contenders if contender.quantum)
    kernel.set_params(backend=plan.backend, scheme=plan.scheme)
    X = MinMaxScaler((0, np.pi)).fit_transform(plan.data.X)
    assert len(X) == 1960
    assert 0 < plan.backend.quote(kernel.requests(X)).pessimistic_seconds <= 600
