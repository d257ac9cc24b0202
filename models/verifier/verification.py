"""Verification of the reader's scores against their evidence."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from factmill.core.metadata import RelationVerifier
from factmill.core.ragged_arrays import Array
from factmill.core.schemas import VERIFIED_SCORES
from factmill.core.score_mentions import Row, locate_arguments
from factmill.models.page_reader.decoding import THRESHOLD
from factmill.models.verifier.claims import Claim
from factmill.models.verifier.entailment import PairScorer
from factmill.models.verifier.weights import combine_confidences, get_min_confidence


@dataclass
class Verifier:
    relations: Mapping[str, RelationVerifier]
    score_pairs: PairScorer
    heads: pa.Array | None
    """If set, only these heads are verified. Their windows have scores of other heads too."""

    def mark_candidates(self, scores: pa.Table) -> Array:
        """Return a mask of the rows that are verified unless the KB has their facts."""
        indices = pc.index_in(scores["relation"], pa.array(self.relations, pa.string()))
        minimums = np.array([*map(get_min_confidence, self.relations.values()), np.inf])
        minimums = minimums[indices.fill_null(-1).to_numpy()]
        minimums = np.maximum(minimums, THRESHOLD * ~_mark_one_sentence(scores))
        mask: Array = scores["confidence"].to_numpy() >= minimums
        if self.heads is not None:
            mask &= pc.is_in(scores["head"], self.heads).to_numpy()
        return mask

    def verify_scores(
        self, scores: pa.Table, sentences: Mapping[int, Row], triples: Container[tuple[str, ...]]
    ) -> pa.Table:
        """Return `scores` as rows of `verified_scores`.

        `sentences` and `triples` need to cover only the rows of `mark_candidates`.
        """
        candidates = np.flatnonzero(self.mark_candidates(scores))
        indices, parameters, pairs = [], [], []
        for index, row in zip(candidates, scores.take(candidates).to_pylist(), strict=True):
            if (row["head"], row["relation"], row["tail"]) not in triples:
                indices.append(index)
                parameters.append(relation := self.relations[row["relation"]])
                claim = Claim.from_mentions(*locate_arguments(row, sentences))
                pairs.append(claim.build_pair(relation.template))
        log_odds = self.score_pairs(pairs)
        confidences, entailment = (
            scores["confidence"].to_numpy().copy(),
            np.full(len(scores), np.nan),
        )
        confidences[indices] = combine_confidences(
            confidences[indices], log_odds, parameters, _mark_one_sentence(scores)[indices]
        )
        entailment[indices] = expit(log_odds)
        columns = dict(zip(scores.column_names, scores.columns, strict=True)) | {
            "confidence": confidences,
            "page_confidence": confidences,
            "entailment": pa.array(entailment, mask=np.isnan(entailment)),
        }
        return pa.table(columns, VERIFIED_SCORES)


def _mark_one_sentence(scores: pa.Table) -> Array:
    mask: Array = pc.equal(scores["sentence"], scores["head_sentence"]).to_numpy()
    return mask
