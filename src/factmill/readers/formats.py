"""Detect a file's format from its name and leading bytes, and iterate over archive members."""

import dataclasses
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from factmill.conf.paths import is_local
from factmill.core.errors import FactmillError
from factmill.readers.files import HIDDEN_PREFIXES, File, read_bytes
from factmill.readers.read_statistics import ReadStatistics

# The total uncompressed size of an archive's members is limited to
# `_BASE_EXPANSION_BYTES` + `MAX_EXPANSION_RATIO` * the archive's size.
MAX_EXPANSION_RATIO = 200
_BASE_EXPANSION_BYTES = 1 << 30
MAX_ARCHIVE_DEPTH = 3
_DETECTION_BYTES = 1 << 14
_UTF16_BOMS = b"\xff\xfe", b"\xfe\xff"
_UTF8_BOM = b"\xef\xbb\xbf"
_COMPRESSION_SUFFIXES = {".gz", ".bz2", ".xz", ".zst"}
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".md", ".markdown"], "markdown"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".docx", ".docm"], "docx"),
    ".pdf": "pdf",
    **dict.fromkeys([".nt", ".nq"], "ntriples"),
    **dict.fromkeys([".ttl", ".trig", ".n3"], "turtle"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "table"),
}
_SIGNATURES_BY_FORMAT = {
    "table": rb"PAR1\x15",
    "pdf": rb"%PDF-\d",
    "pubtator": rb"[^|\s]+\|t\|[^\r\n]*\s+[^|\s]+(?:\|a\||\t\d|\|t\|)",
    "nyt": rb"[^{<].*?###END###\W*?$",
    "mediawiki": rb"(?:<[?!].*?)?<mediawiki\b",
    "pubmed": rb"(?:<[?!].*?)?<Pubmed(?:Book)?Article(?:Set)?\b",
    "spl": rb"(?:<[?!].*?)?<document\b[^>]*urn:hl7-org:v3",
    "wikiextractor": rb'<doc id="',
    "html": rb"(?:<[?!].*?)?<(?i:!doctype html|html|body)\b",
    "ntriples": rb"(?:#[^\n]*\s+)*(?:<[^<>\s]+>|_:\S+)\s+<[^<>\s]+>\s",
    "turtle": rb"(?:#[^\n]*\s+)*(?:@prefix|PREFIX|@base|BASE)\s+(?:[\w.-]*:\s*)?<",
    "wikidata": rb'\[?\s*\{(?:[^{]*"id":\s*"[QP]\d+"[^{]*"labels"|.*?"mainsnak"):',
    "opennre": rb'\[?\s*\{.*?"h":\s*\{',
    "nyt_types": rb'\{\s*"[^"]+":\s*\[\s*"/',
    "jsonl": rb'\[?\s*\{\s*"',
}
# Used only when no signature matches.
_FALLBACK_FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "table"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "jsonl"),
    ".pubtator": "pubtator",
    **dict.fromkeys([".txt", ".text", ""], "text"),
}
_UNSUPPORTED_SUFFIXES = {".xml", ".css", ".js", ".svg", ".rdf", ".owl", ".rtf"}
# The byte offsets that are published beside a MediaWiki multistream dump.
_MULTISTREAM_INDEX_NAME = re.compile(r"multistream-index\d*\.txt")
_CONTENT_ERRORS = EOFError, ValueError, SyntaxError, zlib.error, gzip.BadGzipFile, lzma.LZMAError


def split_file_name(file: File) -> tuple[str, str]:
    """Return the stem and lowercase suffix of the file name, ignoring a compression suffix."""
    name = PurePosixPath(file.path.name)
    name = name.with_suffix("") if name.suffix.lower() in _COMPRESSION_SUFFIXES else name
    return name.stem, name.suffix.lower()


def expand_archives(file: File, statistics: ReadStatistics) -> Iterator[tuple[File, str]]:
    """Yield `file` and its format or, for a ZIP archive, each member and its format.

    Members are streamed from the archive and are never extracted to disk.
    """
    return _walk_members(file, statistics, None)


def read_members[T](
    file: File, statistics: ReadStatistics, read_member: Callable[[File, str], Iterator[T]]
) -> Iterator[T]:
    """Yield the records that `read_member` reads from each file of `expand_archives`.

    A file that cannot be read to its end, or that has no valid record, is rejected and counted.
    """

    def reject_file(member: File, error: FactmillError) -> None:
        if _is_storage_error(member, error.__context__):
            raise error
        statistics.reject_file(member, error)

    for member, format in _walk_members(file, statistics, reject_file):
        checkpoint = statistics.create_checkpoint()
        statistics.files += 1
        try:
            yield from read_member(member, format)
        except FactmillError as error:
            if not statistics.reject_file_if_invalid(checkpoint):
                reject_file(member, error)
        else:
            statistics.reject_file_if_invalid(checkpoint)


def _is_storage_error(file: File, cause: BaseException | None) -> bool:
    """Return whether `cause` may be transient, so that a stored rejection would outlast it."""
    if is_local(file.path):
        return isinstance(cause, OSError) and cause.errno is not None
    return not (cause is None or isinstance(cause, (*_CONTENT_ERRORS, zipfile.BadZipFile)))


def _walk_members(
    file: File,
    statistics: ReadStatistics,
    handle_error: Callable[[File, FactmillError], None] | None,
) -> Iterator[tuple[File, str]]:
    """Implement `expand_archives`. Without `handle_error`, an unreadable file is an error."""
    remaining_bytes = _BASE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * file.size

    def visit_file(file: File, depth: int) -> Iterator[tuple[File, str]]:
        try:
            yield from expand_file(file, depth)
        except FactmillError as error:
            if handle_error is None:
                raise
            statistics.files += 1
            handle_error(file, error)

    def expand_file(file: File, depth: int) -> Iterator[tuple[File, str]]:
        nonlocal remaining_bytes
        if (format := detect_format(file)) != "zip":
            if format:
                yield file, format
            else:
                statistics.dropped["files in an unsupported format"] += 1
            return
        if depth == MAX_ARCHIVE_DEPTH:
            raise FactmillError(
                f"{file}: archive nesting exceeds the maximum depth of {MAX_ARCHIVE_DEPTH}"
            )
        with _open_archive(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            # zipfile never reads more than a member's declared `file_size`.
            remaining_bytes -= sum(member.file_size for member in members)
            if remaining_bytes < 0:
                raise FactmillError(
                    f"{file}: the archive expands to more than {MAX_EXPANSION_RATIO} times its size"
                )
            for member in members:
                parts = [part for part in member.filename.split("/") if part.strip(".")]
                if parts and not any(part.startswith(HIDDEN_PREFIXES) for part in parts):
                    member_file = dataclasses.replace(
                        file,
                        path=file.path.joinpath(*parts),
                        name="/".join([file.name, *parts]),
                        is_named=False,
                        member=lambda member=member: archive.open(member),  # type: ignore[misc]
                    )
                    yield from visit_file(member_file, depth + 1)

    return visit_file(file, 0)


@contextmanager
def _open_archive(file: File) -> Iterator[zipfile.ZipFile]:
    """Open `file` as a ZIP archive. A nested archive is buffered in memory."""
    with io.BytesIO(read_bytes(file)) if file.member else file.path.open("rb") as source:
        try:
            archive = zipfile.ZipFile(source)
        except zipfile.BadZipFile as error:
            raise FactmillError(f"{file}: cannot be read: {error}") from None
        with archive:
            yield archive


def is_mediawiki_dump(file: File) -> bool:
    """Return whether `file` is a dump. The reader of an unreadable file reports the error."""
    try:
        return detect_format(file) == "mediawiki"
    except FactmillError:
        return False


def detect_format(file: File) -> str | None:
    """Return the configured or detected format of `file`.

    An unsupported file is an error if the config lists it. If it was only found in a directory or
    an archive, return None.
    """
    _, suffix = split_file_name(file)
    if suffix == ".zip":
        return "zip"
    if file.format:
        return file.format
    if _MULTISTREAM_INDEX_NAME.search(file.path.name):
        return None
    with file.open_stream() as stream:
        prefix = stream.read(_DETECTION_BYTES)
    if prefix.startswith(_UTF16_BOMS):
        prefix = prefix.decode("utf-16", "replace").encode()
    if suffix in _FORMATS_BY_SUFFIX:
        return _FORMATS_BY_SUFFIX[suffix]
    prefix = prefix.removeprefix(_UTF8_BOM).lstrip()
    for format, signature in _SIGNATURES_BY_FORMAT.items():
        if re.match(signature, prefix, re.DOTALL | re.MULTILINE):
            return format
    has_fallback = suffix in _FALLBACK_FORMATS_BY_SUFFIX
    is_text = b"\0" not in prefix or (suffix and has_fallback)
    if is_text and suffix not in _UNSUPPORTED_SUFFIXES and (file.is_named or has_fallback):
        return _FALLBACK_FORMATS_BY_SUFFIX.get(suffix, "text")
    if file.is_named:
        raise FactmillError(
            f"{file}: unsupported file format. Convert RDF/XML to Turtle, "
            "and pages to plain text, HTML, DOCX, PDF or JSON Lines"
        )
    return None
