import html
import json
import re
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from qkfail import InputError, TooLargeError, target_alignment
from qkfail.experiments import run_study
from qkfail.kernels import parse_kernel


def figures(page):
    found = re.findall(r'<figure id="(.*?)">\s*<img src="data:image/svg\+xml;base64,(.*?)"', page)
    return {name: b64decode(content).decode() for name, content in found}


def chosen_quantum_accuracy(table):
    scores = table[table.kernel.str.match("he2|iqp") & (table.split == "random")]
    validation = scores[scores.stage == "validation"].groupby(["kernel", "C"]).accuracy.mean()
    return scores[scores.stage == "test"].set_index(["kernel", "C"]).accuracy[validation.idxmax()]


def test_the_quick_study_runs_on_our_own_data_without_the_papers_values(tmp_path):
    done = run_study("quick", tmp_path, jobs=1)
    table, page = pd.read_csv(done.table), done.report.read_text("utf-8")
    assert table.duality_gap.max() <= 1e-6

    assert (best := chosen_quantum_accuracy(table)) >= 0.93
    assert f"The chosen quantum kernel scores {best:.1%}" in page
    assert "That split leaks" in page
    assert all("own finite-element model" in text for text in (page, done.summary))
    assert not re.search("Boyang|In the paper|paper prints|paper could not|Implied", page)

    drawn = figures(page)
    assert not re.search("(The p|P)aper", "".join(drawn.values()))
    assert {"data", "circuit-1", *(f"figure-{n}" for n in range(5, 10))} <= set(drawn)
    assert all(ElementTree.fromstring(svg).tag.endswith("svg") for svg in drawn.values())
    assert not re.search(r'<script|<link|url\(|(src|href)="(?!data:|#)', page)


def test_the_authors_data_reproduce_the_paper(write_study, archive, tmp_path):
    file = write_study(
        data="{ table = 'open-hole-abaqus' }",
        splits="{ folds = 2 }",
        kernels="{ trained = ['rbf', 'he2:6x3'] }",
        selection="{ C = [1e7] }",
        curves="{ sizes = [1], repeats = 1 }",
    )
    done = run_study(file, tmp_path / "out", jobs=1)
    page = done.report.read_text("utf-8")
    assert chosen_quantum_accuracy(done.results) >= 0.93
    assert all("Boyang Chen" in text for text in (page, done.summary))
    assert "own finite-element model" not in page
    assert "table-1" in figures(page) and "In the paper" in page
    for printed, implied in (("0.882", "0.932"), ("0.818", "0.887")):
        assert re.search(f">{implied}</td>\\s*<td[^>]*>{printed}<", page)


@pytest.mark.usefixtures("unrendered")
def test_a_rare_class_that_is_never_found_shows_beside_the_baseline(write_study, table, tmp_path):
    # The features say nothing of these labels, and the test rows are a fifth of each class.
    rows = table[["a", "b"]].assign(label=["sound"] * 80 + ["cracked"] * 15 + ["burst"] * 5)
    file = write_study(rows, kernels="{ fixed = ['rbf:0.1'] }", selection="{ C = [0.1] }")
    done = run_study(file, tmp_path / "out", jobs=1)
    page = html.unescape(done.report.read_text("utf-8"))
    recalls = "'burst' 0% (0 of 1), 'cracked' 0% (0 of 3), 'sound' 100% (16 of 16)"
    assert recalls in done.summary and recalls in page
    assert re.search(r"majority baseline +0\.800 +\(always 'sound'\)", done.summary)
    assert "Always saying “sound”, the majority baseline, scores 80.0%" in page
    assert "found" not in pd.read_csv(done.table)


def test_a_users_text_stays_text(write_study, table, tmp_path, repository):
    rows = table.rename(columns={"a": r"$\oops$", "b": "<b>b"}).drop(columns="group")
    rows["c"] = np.arange(100) % 7
    rows["failed"] = np.array(["<script>", "_low", "$x^$"])[np.arange(100) % 3]
    shutil.copy(repository / "circuits" / "ring.qasm", tmp_path / "=1+1.qasm")
    file = write_study(rows, title="'<i>title'", kernels="{ trained = ['=1+1.qasm'] }")
    done = run_study(file, tmp_path / "out", jobs=1)

    page = done.report.read_text("utf-8")
    assert not re.search("<script>|<i>title|<b>b", page)
    assert all(f">{text}</text>" in figures(page)["data"] for text in (r"$\oops$", "_low"))
    assert set(pd.read_csv(done.table).kernel) == {"'=1+1.qasm trained", "nearest neighbour"}
    assert "no group column" in page
    assert "In the paper" not in page
    assert "Boyang Chen" not in page


def test_the_smallest_study_still_gets_a_report(write_study, table, tmp_path):
    file = write_study(
        table[["a", "failed"]].head(12),
        kernels="{ fixed = ['rbf'] }",
        selection="{ C = [1] }",
        curves="{ sizes = [0.01], repeats = 1 }",
    )
    done = run_study(file, tmp_path / "out", jobs=1)
    assert done.results.query("stage == 'curve'").n_train.tolist() == [2, 2]
    assert set(figures(done.report.read_text("utf-8"))) >= {"data", "figure-7", "figure-9"}


@pytest.mark.usefixtures("unrendered")
def test_saved_kernels_can_be_loaded_and_other_files_are_left(
    planned, write_study, table, tmp_path
):
    alignment = "{ steps = 100, batch_size = 40, runs = 1, bandwidth = true }"
    file = write_study(kernels="{ trained = ['he2:2x2'] }", alignment=alignment)
    done = run_study(file, tmp_path, jobs=1)
    assert pd.read_csv(tmp_path / "table.csv").shape == table.shape

    saved = json.loads((tmp_path / "kernels.json").read_text())["kernels"][0]
    values = {name: np.array(value) for name, value in saved["values"].items()}
    train = table.iloc[planned(file).splits[0].train]
    X = (train[saved["features"]].to_numpy() - saved["offset"]) * saved["factor"]
    found = target_alignment(parse_kernel(saved["spec"]).with_values(values), X, train.failed)
    before, after = done.results.query("stage == 'alignment' and split == 'random'").alignment
    assert before < after == pytest.approx(found, abs=1e-12)


@pytest.mark.parametrize("name", ["results.csv", "report.html", "kernels.json"])
def test_another_programs_file_is_not_replaced(write_study, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not written by a study"):
        run_study(write_study(), tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_study_too_large_for_memory_leaves_nothing(write_study, tmp_path):
    with pytest.raises(TooLargeError):
        run_study(write_study(kernels="{ fixed = ['iqp:45x1'] }"), tmp_path / "out")
    assert not (tmp_path / "out").exists()
