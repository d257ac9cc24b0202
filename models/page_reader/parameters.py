"""What the page reader stores in `vocabulary.json`, beside its weights."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import msgspec
import numpy as np

from factmill.core.entity_types import satisfies_type_constraint
from factmill.core.ragged_arrays import Array

# The prior of the estimate of coverage.
PRIOR_COVERAGE = 0.6
# The lower bounds of the classes of heads whose coverage is estimated, in KB triples.
DEGREE_BOUNDS = 1, 3, 6


class Rule(msgspec.Struct, frozen=True):
    """A Horn rule: a path from the head to the tail implies `relation`."""

    path: tuple[int, ...]
    """One or two edges. Edge r is relation r, and edge R + r is its inverse, for R relations."""
    relation: int
    confidence: float
    """The fraction of the entity pairs with this path for which the KB has `relation`."""


class CalibrationParameters(msgspec.Struct):
    """P(true) is sigmoid(slope * score + bias), and P(in KB) is that times the KB's coverage."""

    slope: float
    bias: float
    relation_coverage: list[float]
    degree_coverage: list[float]
    """The coverage is the sigmoid of a relation's term plus that of the head's degree class."""
    uncovered_slope: float
    uncovered_bias: float
    """These replace `slope` and `bias` for the pairs that the KB can have no triple for."""


class PageParameters(msgspec.Struct, dict=True):
    head_types: dict[str, list[str]]
    """The types of each relation's heads in the KB. An empty list allows all."""
    is_kb_complete: bool
    labelled_relations: list[str] = []
    """The relations that were trained on the verifier's labels as well as on the KB's triples."""
    feature_weights: dict[str, float] = {}
    rules: list[Rule] = []
    functionality: list[float] = []
    """For each relation, the fraction of its heads that have exactly one tail."""
    calibration: CalibrationParameters | None = None

    @cached_property
    def mark_head_relations(self) -> Callable[[tuple[str, ...]], Array]:
        """A memoized function from an entity's types to the [R] relations that it can head."""
        constraints = [set(allowed_types) for allowed_types in self.head_types.values()]
        return lru_cache(20_000)(
            lambda types: np.array([satisfies_type_constraint(types, c) for c in constraints])
        )
