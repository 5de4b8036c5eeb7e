import json
from pathlib import Path

import numpy as np
import pytest
import torch

from sffl_snn import analysis, ed_terms, effective_dimensionality
from sffl_snn.learning.ed import trial_ed_terms
from sffl_snn.learning.projection import orthonormal_projection

# Values given by the loss of the paper's authors, which adds 1e-6 to the denominator.
CASES = json.loads((Path(__file__).parents[1] / "fixtures/ed.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_ed_terms_match_the_published_loss(case):
    counts, labels = torch.tensor(case["counts"]), torch.tensor(case["labels"])
    assert ed_terms(counts) == pytest.approx((case["ed_c"], case["ed_d"]), abs=1e-5)
    assert ed_terms(counts, labels=labels)[0] == pytest.approx(case["ed_c_by_label"], abs=1e-5)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_ed_counts_dimensions_at_any_scale(scale):
    assert effective_dimensionality(torch.eye(7) * scale) == pytest.approx(7)
    assert effective_dimensionality(torch.ones(4, 4) * scale) == pytest.approx(1)
    assert effective_dimensionality(np.diag([3.0, 1.0]) * scale) == pytest.approx(1.6)


@pytest.mark.parametrize("centred", [False, True])
def test_a_silent_block_has_a_finite_loss_and_gradient(centred):
    counts = torch.zeros(2, 3, 4, 2, 2, requires_grad=True)
    ed_c, ed_d = ed_terms(counts, centred=centred)
    (ed_c - ed_d).backward()
    assert ed_c == ed_d == 0 and counts.grad.isfinite().all()


def random_counts():
    return torch.from_numpy(np.random.default_rng(0).poisson(3, (3, 5, 6, 2, 4))).double()


@pytest.mark.parametrize("trials", [1, 2, 3, 4])
def test_the_default_terms_have_their_gradient_for_any_number_of_trials(trials):
    rng = torch.Generator().manual_seed(0)
    common, own = (torch.randn(n, 9, 3, generator=rng, dtype=torch.float64) for n in (1, trials))
    assert torch.autograd.gradcheck(trial_ed_terms, (3 * common + own).requires_grad_())


def test_centred_terms_are_those_of_covariances():
    def ed(vectors):
        eigenvalues = np.linalg.eigvalsh(np.cov(vectors.reshape(-1, 6).T))
        return eigenvalues.sum() ** 2 / (eigenvalues**2).sum()

    vectors = random_counts().movedim(2, -1).numpy()
    expected = np.mean([ed(vectors[:, image]) for image in range(5)]), ed(vectors.mean(0))
    assert ed_terms(random_counts(), centred=True) == pytest.approx(expected)


def test_the_projection_is_orthonormal_and_blind_to_a_common_rate():
    projection = orthonormal_projection(6, 4, torch.Generator().manual_seed(0))
    torch.testing.assert_close(projection @ projection.T, torch.eye(4))
    expected = analysis.ed_terms(random_counts().numpy(), projection.numpy())
    assert ed_terms(random_counts() + 9, projection) == pytest.approx(expected[:2], rel=1e-5)


def test_gradients_match_finite_differences():
    assert torch.autograd.gradcheck(ed_terms, random_counts().requires_grad_())


def test_half_precision_dense_layers_and_columns_of_labels_change_nothing():
    counts = torch.randint(200, (2, 6, 5, 1, 1), generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([3, 3, 0, 7, 0, 7])
    with torch.autocast("cpu", torch.float16):
        actual = ed_terms(counts.half().flatten(2), labels=labels[:, None])
    assert actual == ed_terms(counts, labels=labels)


def test_trial_terms_of_a_case_worked_by_hand():
    # Channels of variance 1 and 4 on which the trials agree, and one of variance 1 that is noise.
    first = torch.tensor([[1, 2, 1], [1, -2, -1], [-1, 2, -1], [-1, -2, 1]]).repeat(2, 1)
    second = first.clone()
    second[4:, 2] *= -1
    ed_c, ed_d = trial_ed_terms(torch.stack([first, second]) + 7)
    assert (ed_c, ed_d) == pytest.approx((1 + 1 / 6, 25 / 17))
    ed_c, ed_d = trial_ed_terms(torch.stack([first, second]), torch.eye(3)[1:])
    assert (ed_c, ed_d) == pytest.approx((1 + 1 / 5, 1))
    assert trial_ed_terms(first[None]) == pytest.approx((1, 36 / 18))


@pytest.mark.parametrize("trials", [2, 3, 5])
def test_noise_raises_trial_ed_c_and_leaves_ed_d(trials):
    rng = torch.Generator().manual_seed(0)
    signal = torch.randn(200, 6, 10, 10, generator=rng) * (torch.arange(6) < 3)[:, None, None]
    noisy = signal + torch.randn(trials, *signal.shape, generator=rng)
    assert trial_ed_terms(noisy) == pytest.approx((1 + 6 / 9, 3), abs=0.05)


def test_trial_terms_have_true_gradients_and_finite_ones_in_silence():
    counts = torch.rand(2, 5, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert torch.autograd.gradcheck(trial_ed_terms, (counts + counts[0] * 3).requires_grad_())
    silent = torch.zeros(2, 5, 3, requires_grad=True)
    sum(term.log() for term in trial_ed_terms(silent)).backward()
    assert silent.grad.isfinite().all()
