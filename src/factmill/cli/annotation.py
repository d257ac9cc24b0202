"""Print the sentences and mentions of an input file, without starting Spark."""

import sys

import msgspec

from factmill.cli.preview import report_statistics
from factmill.conf.docds_settings import Reader
from factmill.conf.loading import parse_source
from factmill.conf.paths import resolve_path
from factmill.conf.settings import Settings, get_default_ner
from factmill.inference.local_annotation import list_sentences, read_entities
from factmill.readers.file_discovery import find_input_files
from factmill.readers.files import File
from factmill.readers.read_statistics import ReadStatistics
from factmill.resources.tokenizer import read_tokenizer_definition
from factmill.udfs import ingest
from factmill.udfs.linking.annotator import NEW_KINDS, create_annotator


def print_annotations(corpus: str, entities: str | None, language: str, ner: str) -> None:
    """Write each sentence of `corpus` to stdout as JSON Lines, and read statistics to stderr."""
    statistics = ReadStatistics(Settings.model_fields["max_bad_share"].default)
    corpus_files = _find_files(corpus)
    annotator = create_annotator(
        read_entities(_find_files(entities) if entities else [], language, statistics),
        language,
        read_tokenizer_definition(Reader().encoder),
        NEW_KINDS,
        get_default_ner(language) if ner == "auto" else ner,
    )
    for file in corpus_files:
        source = ingest.CorpusFile(file, score_only=False, structured=False)
        for pages in ingest.read_page_batches(source, statistics):
            for sentence in list_sentences(annotator, pages):
                sys.stdout.buffer.write(msgspec.json.encode(sentence) + b"\n")
    sys.stdout.flush()
    report_statistics(statistics)


def _find_files(path: str) -> list[File]:
    source = parse_source(path, (), {})
    return find_input_files([source], resolve_path("."), resolve_path("factmill-work"))
