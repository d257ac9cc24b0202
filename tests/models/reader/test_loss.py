"""The reader's loss functions, compared with worked examples and a plain Python reference."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from factmill.conf.docds_settings import Loss
from factmill.models.reader.loss import compute_confidence_loss, compute_ds_loss
from factmill.models.reader.model import MASKED_SCORE


def compute_loss_and_gradient(scores, candidates, answers, settings=None, dtype=torch.float64):
    scores = torch.tensor([[scores]], dtype=dtype, requires_grad=True)
    answer_mask = torch.tensor([[[index in answers for index in range(max(candidates) + 2)]]])
    loss = compute_ds_loss(scores, torch.tensor([candidates]), answer_mask, settings or Loss())
    loss.backward()
    return loss.item(), scores.grad.flatten().tolist()


def compute_probabilities(scores, candidates):
    """Return the probability of each span (Eq. 3) and of each candidate (Eq. 2)."""
    span_probs = [math.exp(score) / sum(map(math.exp, scores)) for score in scores]
    candidate_probs = dict.fromkeys(candidates, 0.0)
    for probability, candidate in zip(span_probs, candidates, strict=True):
        candidate_probs[candidate] += probability
    return span_probs, candidate_probs


def compute_reference_loss(scores, candidates, answers, detached_scores=None, detach_weights=True):
    """Compute Eq. 7 to 10 in plain Python.

    Eq. 10 is evaluated at `detached_scores`, and so is Eq. 9 if `detach_weights` is true.
    """
    span_probs, candidate_probs = compute_probabilities(scores, candidates)
    detached_span_probs, detached_probs = compute_probabilities(
        detached_scores or scores, candidates
    )
    numerators = detached_span_probs if detach_weights else span_probs
    denominators = detached_probs if detach_weights else candidate_probs
    loss = -sum(
        numerators[span_index] / denominators[candidate] * math.log(span_probs[span_index])
        for span_index, candidate in enumerate(candidates)
        if candidate in answers
    )
    loss += 0.1 * sum(
        probability * math.log(probability)
        for candidate, probability in candidate_probs.items()
        if candidate and candidate not in answers
    )
    max_entity_prob = max(detached_probs[candidate] for candidate in candidates if candidate)
    max_answer_prob = max(detached_probs[answer] for answer in answers)
    return (1 - max_answer_prob + max_entity_prob) ** 2 * loss


def test_ds_loss_matches_a_worked_example():
    # The spans have probabilities 0.1 (NA), 0.2 and 0.3 (the answer), and 0.4 (a negative).
    scores = [math.log(probability) for probability in (0.1, 0.2, 0.3, 0.4)]
    # 0.4 * 1.609438 + 0.6 * 1.203973 - 0.1 * 0.4 * 0.916291, at a risk of (1 - 0.5 + 0.5) ** 2.
    loss, gradient = compute_loss_and_gradient(scores, [0, 1, 1, 2], {1})
    assert loss == pytest.approx(1.329507, abs=1e-6)
    # p - w, plus 0.1 * (1 + ln 0.4) * 0.4 * ([span is the negative] - p).
    assert gradient == pytest.approx([0.099665, -0.200670, -0.301005, 0.402009], abs=1e-6)
    # With NA as the answer: (2.302585 - 0.1 * (0.346574 + 0.366516)) * (1 - 0.1 + 0.5) ** 2.
    na_loss, _ = compute_loss_and_gradient(scores, [0, 1, 1, 2], {0})
    assert na_loss == pytest.approx(4.373301, abs=1e-6)


@given(st.data(), st.lists(st.integers(1, 3), min_size=1, max_size=6), st.booleans())
def test_ds_loss_and_gradient_match_the_reference(data, span_entities, span_weight_gradient):
    candidates = [0, *span_entities]
    scores = [data.draw(st.floats(-6, 6)) for _ in candidates]
    answers = data.draw(st.sets(st.sampled_from(span_entities))) or {0}
    settings = Loss(span_weight_gradient=span_weight_gradient)
    loss, gradient = compute_loss_and_gradient(
        [*scores, MASKED_SCORE], [*candidates, 0], answers, settings
    )
    assert loss == pytest.approx(compute_reference_loss(scores, candidates, answers), abs=1e-9)

    def compute_perturbed_loss(span_index, delta):
        perturbed_scores = list(scores)
        perturbed_scores[span_index] += delta
        return compute_reference_loss(
            perturbed_scores, candidates, answers, scores, not span_weight_gradient
        )

    finite_differences = [
        (compute_perturbed_loss(index, 1e-5) - compute_perturbed_loss(index, -1e-5)) / 2e-5
        for index in range(len(scores))
    ]
    assert gradient == pytest.approx([*finite_differences, 0], abs=1e-5)


@pytest.mark.parametrize("span_weight_gradient", [False, True])
def test_ds_loss_is_stable_for_extreme_bf16_scores(span_weight_gradient):
    scores, candidates = [96.0, -96.0, -120.0, 0.5, MASKED_SCORE], [0, 1, 1, 2, 0]
    settings = Loss(span_weight_gradient=span_weight_gradient)
    loss, gradient = compute_loss_and_gradient(scores, candidates, {1}, settings, torch.bfloat16)
    assert loss == pytest.approx(192, rel=1e-3)
    assert gradient == pytest.approx([1, -1, 0, 0, 0], abs=1e-2)


def test_ds_loss_supports_the_papers_ablations():
    scores = [*map(math.log, (0.1, 0.2, 0.3, 0.4)), MASKED_SCORE]

    def compute_loss(answers, **settings):
        return compute_loss_and_gradient(scores, [0, 1, 1, 2, 0], answers, Loss(**settings))[0]

    assert compute_loss({0}, risk_exponent=0) == pytest.approx(4.373301 / 1.4**2, abs=1e-6)
    assert compute_loss({0}, noise_tolerant=False) == pytest.approx(-math.log(0.1) * 1.4**2)
    cross_entropy = -(math.log(0.2) + math.log(0.3)) / 2
    assert compute_loss({1}, noise_tolerant=False, risk_exponent=0) == pytest.approx(cross_entropy)


def test_confidence_loss_is_the_cross_entropy_of_equation_5():
    scores = torch.tensor([[[0.1, 0.2, 0.3, 0.4]]]).log()

    def compute_loss(answer, link_probabilities):
        answers = torch.arange(3)[None, None] == answer
        return compute_confidence_loss(
            scores, torch.tensor([[0, 1, 1, 2]]), torch.tensor([link_probabilities]), answers
        )

    assert compute_loss(1, [1.0, 1, 1, 1]) == pytest.approx(-math.log(5 / 6) - math.log(1 / 5))
    assert compute_loss(1, [1, 1, 0.5, 0.5]) == pytest.approx(-math.log(5 / 6))
    assert compute_loss(0, [1, 1, 0.5, 0.5]) == pytest.approx(-math.log(1 / 6) - math.log(1 / 5))
