"""Builders of annotators and pages for the linking tests."""

import re

import pyarrow as pa

from factmill.core import schemas
from factmill.core.values import SCOPE_LENGTH
from factmill.inference.local_annotation import list_sentences
from factmill.resources.stop_words import load_stop_words
from factmill.udfs.linking.annotator import PageAnnotator

COMMON_WORDS = "time the who it yesterday coffee mercury region glass sales turkey guests".split()


def build_annotator(names, types=None, language="en", **options):
    """Return an annotator for `names`, which maps each entity id to its name and aliases."""
    rows = [
        {"id": entity, "name": name, "aliases": aliases, "types": (types or {}).get(entity, [])}
        for entity, (name, *aliases) in names.items()
    ]
    entities = pa.Table.from_pylist(rows, schemas.ENTITIES)
    options = {"common_words": COMMON_WORDS} | options
    return PageAnnotator(entities, language, load_stop_words(language), **options)


def build_page_batch(pages):
    records = [page if isinstance(page, dict) else {"text": page} for page in pages]
    defaults = {"score_only": False, "one_sentence": False, "links": []}
    rows = [
        {"id": str(index), "linked": "mentions" in record} | defaults | record
        for index, record in enumerate(records)
    ]
    return pa.RecordBatch.from_pylist(rows, schemas.PAGES)


def list_mentions(annotator, *pages):
    """Return the text and the entity of each mention. A scope in an id is shortened to "#"."""
    return [
        (mention["text"], re.sub(f"#[0-9a-f]{{{SCOPE_LENGTH}}}$", "#", mention["entity"]))
        for sentence in list_sentences(annotator, build_page_batch(pages))
        for mention in sentence["mentions"]
    ]


def list_entities(annotator, *pages):
    return [entity for _, entity in list_mentions(annotator, *pages)]


def split_sentences(annotator, text):
    return [sentence["text"] for sentence in list_sentences(annotator, build_page_batch([text]))]
