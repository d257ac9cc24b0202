"""Conversion of a window's logits to rows of `scores`."""

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from factmill.core import schemas
from factmill.core.ragged_arrays import Array, build_record_batch, join_sorted_keys
from factmill.models.page_reader.calibration import compute_confidences
from factmill.models.page_reader.combination import CombinedScores, EvidenceCombiner
from factmill.models.page_reader.constraints import NO_CLUSTER, decode_path
from factmill.models.page_reader.windows import Window
from factmill.models.reader.vocabulary import TAIL_PSEUDOCOUNT

THRESHOLD = 0.5
# The weight of a candidate whose types do not fit the relation, against others on the same span.
_TYPE_VIOLATION_WEIGHT = 0.01
# A fact is marked as inferred if rules add at least this much to its log-odds, and the threshold
# is not reached without them.
_MIN_INFERENCE_TERM = 0.5


def decode_window(
    window: Window,
    logits: Array,
    mention_pairs: Array,
    combiner: EvidenceCombiner,
    min_score: float,
) -> tuple[pa.RecordBatch, int]:
    """Return the facts with a confidence of at least `min_score`, and the number of other facts.

    `logits` is [E, E, R], and `mention_pairs` is [E, E, R, 2]: each fact's best pair of mentions.
    """
    combined = combiner.combine_evidence(window, logits)
    cluster_confidences = compute_confidences(window, combined.scores)
    is_selected = np.isin(list(window.vocabulary.tail_types), window.row["questions"])
    is_scored = window.pair_mask[:, :, None] & is_selected
    is_kept = is_scored & (cluster_confidences >= min_score)
    cells, heads, tails, link_probabilities = _link_facts(window, np.argwhere(is_kept))
    confidences = cluster_confidences[*cells.T] * link_probabilities
    rows = np.flatnonzero(confidences >= min_score)
    cells, heads, tails, confidences = cells[rows], heads[rows], tails[rows], confidences[rows]

    text_confidences = compute_confidences(window, combined.scores - combined.rule_terms)[*cells.T]
    raised_confidences = expit(logit(text_confidences) + _MIN_INFERENCE_TERM)
    is_inferred = (text_confidences < THRESHOLD) & (
        cluster_confidences[*cells.T] > raised_confidences
    )
    citations = np.full(len(cells), None)
    citations[is_inferred] = [_cite_premises(window, combined, cell) for cell in cells[is_inferred]]

    mentions = mention_pairs[*cells.T]
    sentences = window.mention_sentences[mentions]
    sentence_ids = np.array([sentence["id"] for sentence in window.row["sentences"]])[sentences]
    token_starts = window.starts[mentions] - window.sentence_starts[sentences]
    candidates = pa.array(window.candidates, pa.string())
    scores = build_record_batch(
        schemas.SCORES,
        document=np.full(len(cells), window.row["version"]),
        head=candidates.take(heads),
        relation=window.vocabulary.relations.take(cells[:, 2]),
        tail=candidates.take(tails),
        confidence=confidences,
        page_confidence=confidences,
        sentence=sentence_ids[:, 1],
        token_start=token_starts[:, 1],
        head_sentence=sentence_ids[:, 0],
        head_token_start=token_starts[:, 0],
        inferred_from=citations,
    )
    return scores, int((is_scored & ~is_kept).sum()) + len(link_probabilities) - len(rows)


def _link_facts(window: Window, cells: Array) -> tuple[Array, Array, Array, Array]:
    """Expand the [N, 3] `cells` to facts between candidates.

    Return each fact's cell, head and tail, and the probability that the mentions refer to them.
    """
    clusters, candidates = np.nonzero(window.links)
    rows, head_links = join_sorted_keys(cells[:, 0], clusters)
    head_rows, tail_links = join_sorted_keys(cells[rows, 1], clusters)
    rows, heads, tails = rows[head_rows], candidates[head_links[head_rows]], candidates[tail_links]
    head_clusters, tail_clusters, relations = cells[rows].T
    head_masks, tail_masks, _ = window.type_encodings
    tail_priors = np.full(tail_masks.shape, TAIL_PSEUDOCOUNT)
    for index, entity in enumerate(window.candidates):
        for relation, count in window.vocabulary.tail_counts.get(entity, {}).items():
            tail_priors[index, window.vocabulary.relation_to_index[relation]] += count
    fits_types = head_masks[heads, relations] & tail_masks[tails, relations]
    weights = window.links[head_clusters, heads] * window.links[tail_clusters, tails]
    weights = (
        weights * tail_priors[tails, relations] * np.where(fits_types, 1, _TYPE_VIOLATION_WEIGHT)
    )
    # If the KB has the fact for some candidates, the mentions refer to those.
    in_kb = np.zeros((len(window.candidates), *tail_masks.shape), dtype=bool)
    in_kb[*window.kb_triples.T] = True
    weights *= in_kb[heads, tails, relations] | ~window.labels[*cells[rows].T]
    probabilities = weights / np.maximum(np.bincount(rows, weights)[rows], np.finfo(float).tiny)
    is_valid = window.head_candidates[heads] & (heads != tails)
    return cells[rows[is_valid]], heads[is_valid], tails[is_valid], probabilities[is_valid]


def _cite_premises(window: Window, combined: CombinedScores, cell: Array) -> str:
    """Return the facts from which the fact in `cell` follows, named as they are on the page."""
    path, relations = (
        combined.paths.take_rows(combined.derivations[*cell]),
        list(window.vocabulary.tail_types),
    )
    nodes = [int(node) for node in (path.heads, path.middles, path.tails) if node != NO_CLUSTER]
    premises = []
    for index, edge in enumerate(decode_path(int(path.keys), 2 * len(relations))):
        is_inverse, relation = divmod(edge, len(relations))
        head, tail = nodes[index + is_inverse], nodes[index + 1 - is_inverse]
        head_name, tail_name = (
            " ".join(window.row["candidate_names"][window.links[cluster].argmax()].split())
            for cluster in (head, tail)
        )
        source = "KB" if window.labels[head, tail, relation] else "extracted"
        premises.append(f"{head_name} | {relations[relation]} | {tail_name} ({source})")
    return "; ".join(premises)
