import pyarrow as pa
import pytest

from factmill.conf.loading import load_settings
from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.models.reader.pending_documents import PendingDocuments
from factmill.pipeline.pinned_model import check_pinned_model
from factmill.storage.store import Store

JOINED = ["extractors=[docds, diejob]", "join=true"]


@pytest.mark.parametrize(
    ("merged_tables", "overrides", "expected_error"),
    [
        (["answers"], ["structured=[]", "join=true"], "trained on DIEJOB's candidates"),
        (["answers"], ["join=false"], "trained on DIEJOB's candidates"),
        (["answers"], JOINED, None),
        (["answers"], ["extractors=diejob"], None),
        (["answers", "sentences"], JOINED, "Set `join: false`"),
        (["answers", "sentences"], ["structured=[]"], None),
    ],
)
def test_pinned_reader_rejects_settings_that_differ_from_training(
    tmp_path, merged_tables, overrides, expected_error
):
    store = Store(tmp_path)
    for table in ("reader", "held_out"):
        with store.publish_version(table, 0) as pending:
            pending.write_part(pa.table({"column": [1]}))
            pending.digest = "digest"
            pending.cache_key = {f"table {name}": "digest" for name in ["reader", *merged_tables]}
    settings = load_settings(None, [f"model={tmp_path}", *overrides])
    if expected_error:
        with pytest.raises(FactmillError, match=expected_error):
            check_pinned_model(settings, store)
    else:
        assert check_pinned_model(settings, store) is None


def test_pinned_classifiers_that_are_newer_than_held_out_are_rejected(tmp_path):
    for table in ("classifiers", "held_out"):
        with Store(tmp_path).publish_version(table, 0) as pending:
            pending.write_part(pa.table({"column": [1]}))
            pending.digest, pending.cache_key = "retrained", {"table classifiers": "previous"}
    settings = load_settings(None, [f"model={tmp_path}", "extractors=diejob"])
    with pytest.raises(FactmillError, match="not computed with this `classifiers`"):
        check_pinned_model(settings, Store(tmp_path, settings.model))


def test_pinning_the_same_reader_keeps_the_scores_digest(tmp_path):
    store, digests = Store(tmp_path), set()
    with store.publish_version("documents", 0) as pending:
        pending.write_part(schemas.DOCUMENTS.empty_table())
    for overrides in ([], [f"model={tmp_path}"]):
        context = StageContext(load_settings(None, overrides), store)
        context.start_tracking("score_documents", ["table documents", "setting model"], ["scores"])
        documents = PendingDocuments(context, None, None)
        with context.publish_version("scores") as pending:
            documents.write_scores(pending)
        digests.add(store.get_manifest("scores").digest)
    assert len(digests) == 1
    assert store.get_manifest("scores").work == "scored 0 of 0 documents"
