import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from sffl_snn.cli.options import accuracy_line
from sffl_snn.runs.evaluation import Evaluation


def evaluation(labels, scores):
    classes = tuple("abcd"[: scores.shape[1]])
    return Evaluation(labels, scores, classes, seconds=1, outputs=scores[None], steps=4, meter=None)


def test_always_naming_the_large_class_shows_in_the_result():
    labels = np.repeat([0, 2], [19, 1])  # no test image of "b"
    result = evaluation(labels, np.tile([1.0, 0, 0], (20, 1)))
    assert result.confusion.tolist() == [[19, 0, 0], [0, 0, 0], [1, 0, 0]]
    figures = result.to_dict()
    assert (figures["accuracy"], figures["balanced_accuracy"]) == (0.95, 0.5)
    assert figures["recall"] == {"a": 1, "c": 0}
    assert "50.00%; lowest recall: c 0.0%, a 100.0%" in accuracy_line(figures)


@pytest.mark.parametrize("seed", range(3))
def test_figures_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.choice(4, 200, p=[0.6, 0.2, 0.1, 0.1]), rng.random((200, 4))
    result, named = evaluation(labels, scores), scores.argmax(axis=1)
    assert np.array_equal(result.confusion, confusion_matrix(labels, named))
    assert result.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, named))
