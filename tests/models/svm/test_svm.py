"""Tests of SVM training and prediction, with scikit-learn as the reference implementation."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import LinearSVC

from factmill.conf.diejob_settings import Diejob
from factmill.core import schemas
from factmill.models.svm.classifiers import Classifiers
from factmill.models.svm.svm_training import fit_classifiers


def build_list_batch(*rows):
    """Return a batch of `lists` from (context features, items) rows.

    Each item is a tuple of (features, phrase index, label mask, tail mask).
    """
    column_names = "features", "phrases", "label_masks", "tail_masks"
    records = [
        dict(zip(column_names, zip(*items, strict=True), strict=True))
        | {"context": context, "ways": [1] * len(items), "concept_masks": [0] * len(items)}
        for context, items in rows
    ]
    return pa.RecordBatch.from_pylist(records, schemas.LISTS)


def test_saved_classifiers_match_scikit_learn_probabilities(tmp_path):
    generator = np.random.default_rng(0)
    features = generator.random((300, 12)) < 0.3
    label_noise = generator.random(300) < 0.1
    labels = (features[:, 0] | (features[:, 7] & features[:, 8])) ^ label_noise
    single_positive_labels = np.arange(300) == 0
    lists = build_list_batch(
        *((np.flatnonzero(row[:6]), [(np.flatnonzero(row[6:]) + 6, 0, 0, 0)]) for row in features)
    )
    settings = Diejob(item_weight=0, rebalance=0, svm_c=0.5)
    label_matrix = np.column_stack([labels, single_positive_labels])
    fit_classifiers(lists, label_matrix, settings).save_weights(tmp_path / "model")
    actual = Classifiers.load_weights(tmp_path / "model").predict_probabilities(lists)

    reference_model = CalibratedClassifierCV(LinearSVC(C=0.5), cv=3, ensemble=False)
    reference_model.fit(features.astype(float), labels)
    expected = reference_model.predict_proba(features.astype(float))[:, 1]
    assert actual[:, 0] == pytest.approx(expected, abs=0.01)
    assert not actual[:, 1].any()  # One positive example is fewer than FOLD_COUNT.


def test_item_classifier_separates_items_of_one_list():
    tail_feature, overlap_feature, sibling_feature, negative_feature = 10, 11, 12, 13
    positive_items = [
        ([tail_feature], 0, 1, 1),
        ([overlap_feature], 0, 0, 0),
        ([sibling_feature], 1, 0, 1),
    ]
    negative_items = [([negative_feature], 0, 0, 0)]
    lists = build_list_batch(*[([1], positive_items), ([2], negative_items)] * 30)
    classifiers = fit_classifiers(lists, np.array([[True], [False]] * 30), Diejob(item_weight=0.8))
    predictions = classifiers.predict_probabilities(lists)[:4, 0] > 0.5
    assert predictions.tolist() == [True, False, True, False]
