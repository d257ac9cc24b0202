"""Rules and functionality mined from the KB, and the evidence that they give about each pair.

Inverse, symmetric and transitive relations are all rules with a path of one or two edges.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from factmill.core.ragged_arrays import Array, join_sorted_keys
from factmill.models.page_reader.parameters import PRIOR_COVERAGE, Rule
from factmill.models.page_reader.windows import Window

MIN_RULE_HITS = 4
MIN_RULE_CONFIDENCE = 0.3
# These pseudocounts shrink the confidence of a rare rule, and the functionality of a rare relation.
_RULE_PSEUDOCOUNT, _FUNCTIONALITY_PSEUDOCOUNT = 5, 1
# Less probable edges are no premises.
_MIN_PREMISE_PROBABILITY = 0.1
_MAX_RULE_PRECISION = 0.97
NO_CLUSTER = -1


@dataclass
class Paths:
    """Parallel arrays of the paths of one or two edges between the clusters of a window."""

    heads: Array
    middles: Array
    """`NO_CLUSTER` for a path of one edge."""
    tails: Array
    keys: Array
    """The path's edges, encoded by `_encode_path`."""
    probabilities: Array

    def take_rows(self, indices: Array) -> Paths:
        return Paths(*(array[indices] for array in vars(self).values()))


def _encode_path[T: (int, Array)](first: T, second: T | int, edge_count: int) -> T:
    """Return one integer for a path. `second` is -1 if it has one edge."""
    return first * (edge_count + 1) + second + 1


def decode_path(key: int, edge_count: int) -> tuple[int, ...]:
    first, second = divmod(key, edge_count + 1)
    return (first, second - 1) if second else (first,)


def find_paths(probabilities: Array) -> Paths:
    """Return the paths in the graph whose edges have the [E, E, R] `probabilities`."""
    edges = np.concatenate([probabilities, probabilities.transpose(1, 0, 2)], axis=2)
    sources, targets, labels = np.nonzero(edges > _MIN_PREMISE_PROBABILITY)
    weights = edges[sources, targets, labels].astype(np.float32)
    first, second = join_sorted_keys(targets, sources)
    is_acyclic = sources[first] != targets[second]
    first, second = first[is_acyclic], second[is_acyclic]
    return Paths(
        np.append(sources, sources[first]),
        np.append(np.full(len(sources), NO_CLUSTER), targets[first]),
        np.append(targets, targets[second]),
        np.append(
            _encode_path(labels, -1, edges.shape[2]),
            _encode_path(labels[first], labels[second], edges.shape[2]),
        ),
        np.append(weights, weights[first] * weights[second]),
    )


def mine_constraints(
    windows: Iterable[Window], relation_count: int
) -> tuple[list[Rule], list[float]]:
    """Return the rules that hold in `windows`, and each relation's functionality."""
    relations_by_pair: dict[int, dict[tuple[str, str], list[int]]] = defaultdict(dict)
    tail_counts: dict[str, Array] = {}
    for window in windows:
        tail_counts.update(zip(window.candidates, window.candidate_tail_counts, strict=True))
        paths = find_paths(window.labels)
        paths = paths.take_rows(window.pair_mask[paths.heads, paths.tails])
        entities = [window.candidates[index] for index in window.links.argmax(axis=1)]
        columns = (column.tolist() for column in (paths.keys, paths.heads, paths.tails))
        for key, head, tail in zip(*columns, strict=True):
            relations = window.labels[head, tail].nonzero()[0].tolist()
            relations_by_pair[key][entities[head], entities[tail]] = relations
    rules = []
    for key, pairs in sorted(relations_by_pair.items()):
        path = decode_path(key, 2 * relation_count)
        hit_counts = Counter(relation for relations in pairs.values() for relation in relations)
        for relation, hit_count in sorted(hit_counts.items()):
            confidence = hit_count / (len(pairs) + _RULE_PSEUDOCOUNT)
            is_supported = hit_count >= MIN_RULE_HITS and confidence >= MIN_RULE_CONFIDENCE
            if is_supported and path != (relation,):
                rules.append(Rule(path, relation, round(confidence, 4)))
    counts = np.array(list(tail_counts.values()))
    head_counts = (counts > 0).sum(axis=0) + _FUNCTIONALITY_PSEUDOCOUNT
    return rules, ((counts == 1).sum(axis=0) / head_counts).round(4).tolist()


class RuleIndex:
    """Applies rules to the edges of a window."""

    def __init__(self, rules: list[Rule], relation_count: int, is_kb_complete: bool) -> None:
        edge_count = 2 * relation_count
        keys = [_encode_path(rule.path[0], (*rule.path, -1)[1], edge_count) for rule in rules]
        # An exact rule's conclusion is in an incomplete KB only as often as any true fact is.
        coverage = 1 if is_kb_complete else PRIOR_COVERAGE
        precisions = [min(rule.confidence / coverage, _MAX_RULE_PRECISION) for rule in rules]
        self._precisions = sparse.csr_array(
            (precisions, (keys, [rule.relation for rule in rules])),
            shape=(edge_count * (edge_count + 1), relation_count),
        )
        implications = self._precisions[_encode_path(np.arange(relation_count), -1, edge_count)]
        self._exclusions = 1 - implications.toarray() - np.eye(relation_count)
        inverse_keys = _encode_path(np.arange(relation_count) + relation_count, -1, edge_count)
        self.symmetry: Array = self._precisions[inverse_keys].diagonal()
        """For each relation, the precision of the rule that it is its own inverse."""

    def compute_conflicts(self, probabilities: Array) -> Array:
        """Return [E, E, R]: the highest probability among the relations that exclude a fact.

        A relation excludes another unless a rule says that it implies it.
        """
        heads, tails, relations = cells = np.nonzero(probabilities > _MIN_PREMISE_PROBABILITY)
        conflicts = np.zeros(probabilities.shape, np.float32)
        strengths = probabilities[cells][:, None] * self._exclusions[relations]
        np.maximum.at(conflicts, (heads, tails), strengths.astype(np.float32))
        return conflicts

    def infer_facts(self, probabilities: Array) -> tuple[Array, Array, Paths]:
        """Apply the rules to the edges that have the [E, E, R] `probabilities`.

        Return the [E, E, R] strength of each fact's best derivation, the index of that
        derivation's path, and the paths.
        """
        paths = find_paths(probabilities)
        matches = self._precisions[paths.keys].tocoo()
        strengths = matches.data * paths.probabilities[matches.row]
        # Where several derivations have the same conclusion, NumPy assigns the last.
        order = np.argsort(strengths, kind="stable")
        path_indices = matches.row[order]
        conclusions = paths.heads[path_indices], paths.tails[path_indices], matches.col[order]
        best_strengths = np.zeros(probabilities.shape, np.float32)
        best_paths = np.zeros(probabilities.shape, np.int32)
        best_strengths[conclusions], best_paths[conclusions] = strengths[order], path_indices
        return best_strengths, best_paths, paths
