"""Review labels: a user's verdicts on extracted facts, read from the `reviews` files."""

import math
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.formula_escaping import unescape_id
from factmill.core.name_normalization import normalize_singular_name
from factmill.core.values import get_new_entity_name
from factmill.readers.files import File
from factmill.readers.table_schemas import REVIEWS
from factmill.readers.tables import read_rows

FACT_KEY_COLUMNS = ["head", "relation", "tail"]
_LABEL_SCHEMA = pa.schema(
    dict.fromkeys([*FACT_KEY_COLUMNS, "key"], pa.string())
    | {"right": pa.bool_(), "score": pa.float64()}
)
_VERDICT_VALUES = {
    **dict.fromkeys(["right", "correct", "true", "yes", "y", "1"], True),
    **dict.fromkeys(["wrong", "incorrect", "false", "no", "n", "0"], False),
}


def load_reviews(context: StageContext) -> pa.Table:
    """Return the review labels of the files that the `reviews` setting names."""
    return read_review_labels(context.list_inputs("reviews"))


def read_review_labels(files: Iterable[File]) -> pa.Table:
    """Return the last review label of each fact. `score` is its raw score at review time."""
    labels_by_fact = {}
    for file in files:
        for line_number, (*ids, verdict, score_text) in read_rows(file, REVIEWS):
            if not verdict:
                continue
            location = f"{file}, line {line_number}"
            if verdict.lower() not in _VERDICT_VALUES:
                raise FactmillError(f"{location}: a verdict is right or wrong, found `{verdict}`")
            is_correct = _VERDICT_VALUES[verdict.lower()]
            score = _parse_score(score_text, location)
            head, relation, tail = map(unescape_id, ids)
            label = head, relation, tail, normalize_singular_name(tail), is_correct, score
            labels_by_fact[head, relation, tail] = label
    labels = pa.array(sorted(labels_by_fact.values()), pa.struct(_LABEL_SCHEMA))
    return pa.Table.from_struct_array(labels)


def _parse_score(score_text: str, location: str) -> float | None:
    """Return the score, or None if it is missing. A spreadsheet may write a decimal comma."""
    try:
        score = float(score_text.replace(",", ".") or "nan")
    except ValueError:
        score = math.inf
    if score < 0 or score > 1:
        raise FactmillError(f"{location}: expected a score from 0 to 1, found `{score_text}`")
    return None if math.isnan(score) else score


def apply_reviews_to_kb(
    entities: pa.Table, triples: pa.Table, labels: pa.Table
) -> tuple[pa.Table, pa.Table]:
    """Return `entities` and `triples` with accepted facts added and rejected facts removed.

    An accepted head or tail that is not a KB id becomes an entity with that text as its name.
    """
    if not len(labels):
        return entities, triples
    accepted_triples = labels.filter(pc.field("right")).select(FACT_KEY_COLUMNS)
    id_columns = [accepted_triples[column].combine_chunks() for column in ("head", "tail")]
    accepted_ids = pa.concat_arrays(id_columns).unique()
    is_in_kb = pc.is_in(accepted_ids, entities["id"].combine_chunks())
    new_ids = accepted_ids.filter(pc.invert(is_in_kb)).to_pylist()
    new_entities = pa.Table.from_pylist(
        [
            {"id": new_id, "name": get_new_entity_name(new_id) or new_id, "aliases": []}
            for new_id in new_ids
        ],
        entities.schema,
    )
    unreviewed_triples = triples.join(
        labels.select(FACT_KEY_COLUMNS), FACT_KEY_COLUMNS, join_type="left anti"
    )
    return (
        pa.concat_tables([entities, new_entities]),
        pa.concat_tables([unreviewed_triples, accepted_triples]),
    )
