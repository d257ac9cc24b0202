"""Train a linear SVM for each relation, on a bounded number of lists."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from factmill.conf.diejob_settings import Diejob
from factmill.core import relation_masks
from factmill.core.feature_kinds import get_feature_limit
from factmill.models.svm.classifiers import Array, Classifiers, FeatureMatrices

# Calibration is cross-validated, so a relation needs this many positives and negatives.
FOLD_COUNT = 3


def fit_classifiers(lists: pa.RecordBatch, labels: Array, settings: Diejob) -> Classifiers:
    """Train the list-level and item-level SVMs, and combine them with `settings.item_weight`.

    `labels` has shape [lists, relations]. A list with no label is a negative for every relation.
    """
    vocabulary = _build_vocabulary(lists, settings)
    matrices = FeatureMatrices(lists, vocabulary)
    item_fraction = settings.item_weight
    list_weights, bias = _fit_one_vs_rest(matrices.build_list_matrix(), labels, settings)
    item_weights = np.zeros_like(list_weights)
    if item_fraction:
        item_indices, item_labels = select_item_examples(lists, labels[matrices.list_indices])
        item_matrix = matrices.build_item_matrix(item_indices)
        item_weights, item_bias = _fit_one_vs_rest(item_matrix, item_labels, settings)
        is_trained = np.isfinite(bias + item_bias)
        bias[is_trained] += item_fraction * (item_bias[is_trained] - bias[is_trained])
        bias[~is_trained] = -np.inf
    return Classifiers(
        vocabulary, (1 - item_fraction) * list_weights, item_fraction * item_weights, bias
    )


def _build_vocabulary(lists: pa.RecordBatch, settings: Diejob) -> Array:
    """Return the sorted features, without singletons and the top `drop_frequent` fraction."""
    occurrences = [pc.list_flatten(lists[name], recursive=True) for name in ("context", "features")]
    features, counts = np.unique(pa.concat_arrays(occurrences).to_numpy(), return_counts=True)
    is_eligible = (counts > 1) & (features < get_feature_limit(settings.features))
    most_frequent_first = features[is_eligible][np.argsort(-counts[is_eligible], kind="stable")]
    dropped_count = int(settings.drop_frequent * is_eligible.sum())
    return np.sort(most_frequent_first[dropped_count:])


def select_item_examples(lists: pa.RecordBatch, list_labels: Array) -> tuple[Array, Array]:
    """Return the indices of the items to train on, and their labels.

    `list_labels` has shape [items, relations], and holds the labels of each item's list. In a
    positive list, the items that produced the label are positive, and so are the other KB tails and
    concept instances. Spans that overlap an item that produced the label are negative, and the
    remaining items are excluded. Every item of an unlabelled list is negative.
    """
    relation_count = list_labels.shape[1]
    has_kb_label, is_tail, is_instance = (
        relation_masks.unpack_masks(lists[name].flatten().to_numpy(), relation_count)
        for name in ("label_masks", "tail_masks", "concept_masks")
    )
    list_indices = pc.list_parent_indices(lists["phrases"]).to_numpy()
    phrase_ids = list_indices.astype(np.int64) << 32 | lists["phrases"].flatten().to_numpy()

    def compute_group_any(group_ids: Array, flags: Array) -> Array:
        """Return, for each item and column of `flags`, whether any item of its group is true."""
        return np.column_stack([np.isin(group_ids, group_ids[column]) for column in flags.T])

    list_has_kb_label = compute_group_any(list_indices, has_kb_label)
    is_label_source = np.where(list_has_kb_label, has_kb_label, is_instance)
    overlaps_source = compute_group_any(phrase_ids, is_label_source) & ~is_label_source
    is_positive = list_labels & (is_label_source | ((is_tail | is_instance) & ~overlaps_source))
    is_boundary_negative = list_labels & overlaps_source
    is_example = (is_positive | is_boundary_negative).any(axis=1) | ~list_labels.any(axis=1)
    return np.flatnonzero(is_example), is_positive[is_example]


def _fit_one_vs_rest(
    matrix: sparse.csr_array, labels: Array, settings: Diejob
) -> tuple[Array, Array]:
    """Return the weights and bias of an SVM per relation, with Platt scaling applied to them."""
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    relation_count = labels.shape[1]
    positive_counts = labels.sum(axis=0)
    negative_counts = len(labels) - positive_counts
    weights, bias = np.zeros((matrix.shape[1], relation_count)), np.full(relation_count, -np.inf)
    has_enough_examples = (positive_counts >= FOLD_COUNT) & (negative_counts >= FOLD_COUNT)
    for index in np.flatnonzero(has_enough_examples & (matrix.nnz > 0)):
        svm = LinearSVC(C=settings.svm_c, dual=True, tol=0.01, random_state=0)
        model = CalibratedClassifierCV(svm, cv=FOLD_COUNT, ensemble=False)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(matrix, labels[:, index])
        [classifier] = model.calibrated_classifiers_
        [calibrator] = classifier.calibrators
        weights[:, index] = -calibrator.a_ * classifier.estimator.coef_[0]
        bias[index] = -calibrator.a_ * classifier.estimator.intercept_[0] - calibrator.b_
        # A low example count reflects low KB coverage more than a low prior for the relation.
        bias[index] += settings.rebalance * np.log(positive_counts.max() / positive_counts[index])
    return weights, bias
