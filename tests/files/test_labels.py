import numpy as np
import pytest

from qkfail.files import positive_class, read_labelled_table


@pytest.mark.parametrize(
    ("other", "positive"),
    [(0, 1), (-1.0, 1.0), (False, True), ("safe", "Failed"), ("NO", "YES"), ("-1", "+1")],
)
def test_positive_class(other, positive):
    for labels in [other, positive, other], np.array([positive, other]):
        assert positive_class(labels) == positive


@pytest.mark.parametrize(
    "labels", [[1, 2], ["a", "b"], [0, 1, 2], [1], [], ["yes", "true"], ["fail", "failed"], [-1, 0]]
)
def test_doubtful_classes_have_no_positive(labels):
    assert positive_class(labels) is None


@pytest.mark.parametrize(
    ("cells", "labels", "groups"),
    [
        ("-1 +1 1.0", [-1, 1, 1], [-1, 1, 1]),
        ("TRUE false TRUE", [True, False, True], ["TRUE", "false", "TRUE"]),
        ("1.1 1.10 2", [1.1, 1.1, 2.0], ["1.1", "1.10", "2"]),
        ("SAFE safe safe safe. None", ["safe"] * 4 + ["None"], ["safe"] * 4 + ["None"]),
    ],
)
def test_labels_and_groups_keep_their_kind(tmp_path, cells, labels, groups):
    path = tmp_path / "t.csv"
    path.write_text("x,label,group\n" + "".join(f"0.5,{c},{c}\n" for c in cells.split()))
    table = read_labelled_table(path)
    assert repr(table.y.tolist()) == repr(labels)
    assert table.groups.tolist() == groups
