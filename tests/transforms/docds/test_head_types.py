"""Tests of the relations that are queried for heads that the KB lacks."""

import itertools

import pytest

from factmill.conf.docds_settings import Documents
from factmill.core import schemas
from factmill.core.entity_types import EntityType
from factmill.core.metadata import DocumentsMetadata
from factmill.inference.local_documents import build_documents
from factmill.udfs.docds.packing import DocumentPacker
from factmill.udfs.docds.questions import QuestionBuilder
from factmill.udfs.docds.triple_index import TripleIndex

SURNAMES = [f"{first}{second}ov" for first, second in itertools.product("BDKLM", "aeio")]


def test_new_head_is_queried_for_the_relations_whose_kb_heads_have_its_type(project, spark):
    project.write_triples(
        [
            *((f"Anna {surname}", "born_in", "Rome") for surname in SURNAMES),
            *((f"{surname}a Corporation", "based_in", "Rome") for surname in SURNAMES),
            ("Anna Baov", "likes", "Rome"),
        ]
    )
    project.write_pages(
        [
            *(f"Anna {surname} was born in Rome." for surname in SURNAMES),
            *(f"{surname}a Corporation is in Rome." for surname in SURNAMES),
            "Peter Quill was born in Rome.",
            "We saw Zenith Corporation in Rome.",
        ]
    )

    store = project.run_stage("build_documents", "reader.mode=shared").store

    questions = {row["head"]: row["questions"] for row in project.read_rows("documents")}
    # `likes` has too few heads to be constrained.
    assert questions["new:Peter Quill"] == ["born_in", "likes"]
    assert questions["new:Zenith Corporation"] == ["based_in", "likes"]
    assert questions["Anna Baov"] == ["based_in", "born_in", "likes"]
    expected_types = {"based_in": ["ORGANIZATION"], "born_in": ["PERSON"]}
    assert store.get_metadata(DocumentsMetadata).new_head_types == expected_types


@pytest.mark.parametrize(
    ("entity_types", "expected_questions"),
    [
        ([EntityType.PERSON], [["born_in"]]),
        ([EntityType.LOCATION], []),
        ([EntityType.PERSON, EntityType.LOCATION], [["born_in"]]),
        ([EntityType.PERSON, EntityType.ORGANIZATION], [["based_in", "born_in"]]),
    ],
)
def test_document_has_the_questions_of_every_type_of_its_head(entity_types, expected_questions):
    questions = QuestionBuilder(
        TripleIndex(schemas.ENTITIES.empty_table(), schemas.TRIPLES.empty_table()),
        {"based_in": [], "born_in": []},
        is_kb_complete=False,
        infer_types=False,
        new_head_types={"based_in": ["ORGANIZATION"], "born_in": ["PERSON"]},
    )
    sentences = {
        index: {
            "page": "page",
            "start": index,
            "score_only": False,
            "n_tokens": 2,
            "token_ids": bytes(8),
            "tails_only": ["1990"],
            "entities": ["new:Ada Ek", "1990"],
            "mention_types": [entity_type, EntityType.DATE],
            "token_starts": [0, 1],
            "token_ends": [1, 2],
            "shares": [1.0, 1.0],
        }
        for index, entity_type in enumerate(entity_types)
    }

    documents = build_documents(sentences, DocumentPacker(32, questions), Documents())

    assert [document["questions"] for document in documents] == expected_questions
