"""Selection of the facts that the report proposes for review, as indices of `EligibleFacts`."""

import numpy as np

from factmill.core.ragged_arrays import Array
from factmill.evaluation.confidences import center_confidence
from factmill.report.fact_sampling import EligibleFacts, rank_within_groups

UNCERTAIN_QUEUE_SIZE = 200
# With this many labels, the 95% interval is at most 5 percentage points on each side.
RANDOM_SAMPLE_SIZE = 400


def select_uncertain_facts(facts: EligibleFacts, threshold: float, size: int) -> Array:
    """Return at most `size` unreviewed new facts, by descending priority.

    A fact's uncertainty is the variance of its label once `threshold` is mapped to 0.5. Its
    priority is that divided by its rank in its relation. Relations therefore alternate, but one
    that has only confident facts does not displace the uncertain facts of another.
    """
    indices = np.flatnonzero(~facts.in_kb & ~facts.is_reviewed)
    probabilities = center_confidence(facts.confidences[indices], threshold)
    uncertainties = probabilities * (1 - probabilities)
    order = np.argsort(-uncertainties, kind="stable")
    priorities = uncertainties[order] / (
        1 + rank_within_groups(facts.relation_indices[indices[order]])
    )
    return indices[order[np.argsort(-priorities, kind="stable")[:size]]]


def sample_new_facts(facts: EligibleFacts, threshold: float, size: int, seed: str) -> Array:
    """Return a uniform sample of at most `size` new facts at or above `threshold`.

    The order is random too, so every prefix is a uniform sample. `seed` must change with the
    facts: a run removes rejected facts, so a repeated sample would keep only the accepted ones.
    """
    population = np.flatnonzero(~facts.in_kb & (facts.confidences >= threshold))
    generator = np.random.default_rng(list(seed.encode()))
    # The draw does not depend on `size`, so a smaller sample is a prefix of a larger one.
    draw_size = min(RANDOM_SAMPLE_SIZE, len(population))
    return generator.choice(population, draw_size, replace=False)[:size]


def build_queues(facts: EligibleFacts, threshold: float, limit: int, seed: str) -> dict[str, Array]:
    """Return both queues by name. If facts exceed `limit`, each has at most a quarter of it."""
    max_size = limit if len(facts.confidences) <= limit else limit // 4
    return {
        "uncertain": select_uncertain_facts(facts, threshold, min(UNCERTAIN_QUEUE_SIZE, max_size)),
        "sample": sample_new_facts(facts, threshold, max_size, seed),
    }
