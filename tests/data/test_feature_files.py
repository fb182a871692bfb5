import pytest
import torch

import orl_torch as orl

pytest.importorskip("duckdb")

LABELS = ("a", "b", "end"), ("x", "y")


def test_features_follow_the_labels(write):
    path = write("size,State,age\n3,b,4\n9,other,9\n1,a,2\n")
    features = orl.read_features(path, *LABELS, needed=torch.tensor([True, True, False]))
    assert features.tolist() == [[1, 2], [3, 4], [2, 3]]


def test_features_of_pairs(write):
    path = write("state,action,f\na,y,2\na,x,1\n")
    assert orl.read_features(path, ("a",), LABELS[1]).tolist() == [[[1], [2]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,age\na,1\nb,2", "missing for state 'end'"),
        ("state,age\na,1\na,2", "row 3: state 'a' is listed twice"),
        ("state,age\na,old", "row 2: age 'old' is not a finite number"),
        ("state\na", "no column of features"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(orl.InputError, match=message):
        orl.read_features(write(text), *LABELS)


def test_a_column_of_remarks_is_left_out_with_a_warning(write):
    path = write("state,age,Remarks\na,-1.5,checked in 2024\nb,2,\n")
    with pytest.warns(UserWarning, match="for want of numbers: Remarks"):
        assert orl.read_features(path, ("a", "b"), ("go",)).tolist() == [[-1.5], [2]]
