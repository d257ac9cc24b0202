"""DSLoss (DocDS, section 4), and a binary cross-entropy term on the confidence of Eq. 5."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from factmill.conf.docds_settings import Loss
from factmill.models.reader.batches import Batch
from factmill.models.reader.model import MASKED_SCORE, compute_grouped_logsumexp


def compute_ds_loss(
    scores: Tensor, span_candidates: Tensor, answers: Tensor, settings: Loss
) -> Tensor:
    """Return Eq. 7 for each question, as [B, Q], in at least float32 precision.

    `scores` is [B, Q, K], `span_candidates` [B, K] and `answers` [B, Q, C], with NA at index 0.
    """
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    candidate_indices = span_candidates[:, None].expand_as(scores)
    span_log_probs = scores.log_softmax(dim=2)  # Eq. 3
    candidate_log_probs = compute_grouped_logsumexp(  # Eq. 2
        span_log_probs, span_candidates, answers.shape[2]
    )
    candidate_probs = candidate_log_probs.exp()

    weights = (span_log_probs - candidate_log_probs.gather(2, candidate_indices)).exp()  # Eq. 9
    if not settings.noise_tolerant:  # Cross-entropy, with equal weights for an answer's mentions.
        span_mask = (scores > MASKED_SCORE / 2).to(scores.dtype)
        span_counts = torch.zeros_like(candidate_probs).scatter_add(2, candidate_indices, span_mask)
        weights = span_mask / span_counts.gather(2, candidate_indices).clamp_min(1)
    elif not settings.span_weight_gradient:
        weights = weights.detach()
    log_likelihood = (weights * span_log_probs * answers.gather(2, candidate_indices)).sum(dim=2)
    margin = (candidate_probs * candidate_log_probs * ~answers)[:, :, 1:].sum(dim=2)
    losses = settings.noise_tolerant * settings.margin_weight * margin - log_likelihood  # Eq. 8

    # Eq. 10 is a per-question weight. Its gradient would reward the reader for lowering the weight.
    with torch.no_grad():
        risk = 1 - (candidate_probs * answers).amax(dim=2) + candidate_probs[:, :, 1:].amax(dim=2)
    return risk.clamp_min(0) ** settings.risk_exponent * losses


def compute_confidence_loss(
    scores: Tensor, span_candidates: Tensor, link_probabilities: Tensor, answers: Tensor
) -> Tensor:
    """Return the binary cross-entropy of Eq. 5, summed over each question's candidates: [B, Q].

    Facts are ranked by Eq. 5, which DSLoss constrains weakly if a question has several answers.
    """
    log_totals = compute_grouped_logsumexp(scores, span_candidates, answers.shape[2])
    log_odds = (log_totals - log_totals[:, :, :1])[:, :, 1:]
    is_answer, has_no_answer = answers[:, :, 1:], answers[:, :, :1]
    losses = softplus(torch.where(is_answer, -log_odds, log_odds))
    # A negative candidate with only ambiguous spans may have the same tokens as an answer.
    max_link_probabilities = torch.zeros_like(log_totals[:, 0]).scatter_reduce(
        1, span_candidates, link_probabilities, "amax"
    )
    has_unambiguous_span = max_link_probabilities[:, None, 1:] == 1
    return (losses * (is_answer | has_no_answer | has_unambiguous_span)).sum(dim=2)


def compute_batch_loss(scores: Tensor, batch: Batch, settings: Loss) -> Tensor:
    """Return the loss summed over the questions in `batch.question_mask`."""
    # A span's probability is divided among its entities by their link probabilities.
    scores = scores + batch.link_probabilities.clamp_min(1e-30).log()[:, None]
    losses = compute_ds_loss(scores, batch.span_candidates, batch.answers, settings)
    if settings.confidence_weight:
        confidence_losses = compute_confidence_loss(
            scores, batch.span_candidates, batch.link_probabilities, batch.answers
        )
        losses = losses + settings.confidence_weight * confidence_losses
    return (losses * batch.question_mask).sum()
