"""Input files, and streaming of their bytes or decoded lines in chunks of bounded size."""

import codecs
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from upath import UPath
from xopen import xopen

from factmill.conf.paths import is_local
from factmill.core.errors import FactmillError

# The maximum size of one line, page or archive member. Wikipedia's largest pages have 2 MB, and
# Wikidata's largest entities 5 MB.
MAX_RECORD_BYTES = 64 << 20
HIDDEN_PREFIXES = ".", "_", "~$"
NOT_UTF8 = "not UTF-8 text; save it as UTF-8"
_BLOCK_BYTES = 1 << 20
# With any other code page as a candidate, some short Windows-1252 files are misdetected.
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"
# A UTF-8 sequence, or a word of a non-Latin code page: a run of bytes that are not punctuation.
_NOT_WINDOWS_1252 = re.compile(
    rb"[\xc2\xc3][\xa1-\xbf][a-z]|\xe2\x80[\x80-\xbf]"
    rb"|[\x81-\x84\x86-\x90\xa1-\xff]{5}|(?:[\x81-\x83][@-\xfc]){3}"
)
# A null byte is included because it occurs in ASCII text that is encoded as UTF-16.
_NON_ASCII_LINE = re.compile(rb"(?<![^\r\n])[^\r\n\0\x80-\xff]*+[\0\x80-\xff][^\r\n]*")


@dataclass(frozen=True)
class File:
    """A file on disk or in an archive, with its read options from the config."""

    path: UPath
    name: str = ""
    """Relative to `data_dir`. It is the default id of a page."""
    format: str | None = None
    columns: Mapping[str, str | int] = field(default_factory=dict)
    relation: str | None = None
    is_named: bool = True
    """False if the file was found in a directory or an archive, and not listed in the config."""
    member: Callable[[], IO[bytes]] | None = None
    """For an archive member, the function that opens it."""
    size: int = 0
    stamp: str = ""
    """Metadata that changes whenever the content does, or empty if that is not guaranteed."""
    pattern: str = ""
    """The path or glob in the config that matched the file."""

    @property
    def identity(self) -> tuple[str, str]:
        """A key that is equal for two matches of one file with the same read options."""
        path = os.path.realpath(self.path.path) if is_local(self.path) else str(self.path)
        return path, repr((self.format, self.columns, self.relation))

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Open the file for binary reading, decompressing it if necessary."""
        try:
            with (
                self.member() if self.member else self.path.open("rb") as source,
                xopen(source, "rb", threads=0) as stream,
            ):
                yield stream
        except FactmillError:
            raise
        except Exception as error:  # Each decompressor raises a different exception type.
            raise FactmillError(f"{self}: cannot be read: {error}") from None


def _create_record_size_error(file: File, line_number: int) -> FactmillError:
    return FactmillError(
        f"{file}, line {line_number}: this record is longer than the limit of "
        f"{MAX_RECORD_BYTES >> 20} MB"
    )


def read_bytes(file: File) -> bytes:
    """Return the content of a file of at most `MAX_RECORD_BYTES`, without a UTF-8 BOM."""
    with file.open_stream() as stream:
        content = stream.read(MAX_RECORD_BYTES + 1)
    if len(content) > MAX_RECORD_BYTES:
        raise _create_record_size_error(file, 1)
    return content.removeprefix(codecs.BOM_UTF8)


def read_blocks(file: File, terminator: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield (first line number, block) pairs, where a block consists of complete records."""
    line_number, buffer = 1, bytearray()
    with file.open_stream() as stream:
        chunk = stream.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        while chunk:
            search_start = max(len(buffer) - len(terminator), 0)
            buffer += chunk
            if (terminator_index := buffer.rfind(terminator, search_start)) >= 0:
                block = bytes(memoryview(buffer)[: terminator_index + len(terminator)])
                del buffer[: len(block)]
                yield line_number, block
                # `replace` uses memchr, and is several times faster than `count`.
                line_number += len(block) - len(block.replace(b"\n", b""))
            elif len(buffer) > MAX_RECORD_BYTES:
                raise _create_record_size_error(file, line_number)
            chunk = stream.read(_BLOCK_BYTES)
    if buffer:
        yield line_number, bytes(buffer)


def read_records(file: File, terminator: bytes | None = None) -> Iterator[tuple[int, bytes]]:
    """Yield the first line number and bytes of each non-blank record, by default each line."""
    for line_number, block in read_blocks(file, terminator or b"\n"):
        if terminator is None:
            numbered_lines = enumerate(block.splitlines(), line_number)
            yield from ((number, line) for number, line in numbered_lines if line.strip())
            continue
        for record in block.split(terminator):
            if body := record.lstrip():
                yield line_number + record.count(b"\n", 0, len(record) - len(body)), body
            line_number += record.count(b"\n")


def detect_encoding(content: bytes) -> str:
    """Return the encoding of the first line of `content` that is not ASCII.

    Later lines are not examined, so a corrupt byte in a UTF-8 file causes a decoding error and
    does not select another encoding for the entire file.
    """
    if _is_ascii_text(content) or not (line := _NON_ASCII_LINE.search(content)):
        return "utf-8"
    import chardet

    sample = line[0] + b"\n"
    result = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)
    if result["encoding"] and codecs.lookup(result["encoding"]).name == "cp1252":
        # Almost any bytes decode as Windows-1252. As UTF-8, they give an error with the line.
        return "utf-8" if _NOT_WINDOWS_1252.search(content) else "cp1252"
    return result["encoding"] or "utf-8"


def _is_ascii_text(content: bytes) -> bool:
    return content.isascii() and b"\0" not in content


def _decode_chunks(file: File) -> Iterator[str]:
    """Yield the text of `file` in chunks. Undecodable bytes become lone surrogates."""
    decoder = None
    with file.open_stream() as stream:
        # Latin-1 preserves every byte, and gives `readline` all three line terminators.
        reader = io.TextIOWrapper(stream, "latin-1", newline="")
        while chunk := reader.read(_BLOCK_BYTES) + reader.readline(MAX_RECORD_BYTES):
            content = chunk.encode("latin-1")
            if not (decoder or _is_ascii_text(content)):
                decoder = codecs.getincrementaldecoder(detect_encoding(content))("surrogateescape")
            yield decoder.decode(content) if decoder else chunk
        if decoder:
            yield decoder.decode(b"", final=True)


def read_line_chunks(file: File) -> Iterator[list[str]]:
    """Yield the decoded lines of a text file, with their terminators, in lists of about 1 MB."""
    line_count, last_line = 0, ""
    for chunk in _decode_chunks(file):
        text = last_line + chunk
        lines = io.StringIO(text, newline="").readlines()
        if not lines:
            continue
        if len(lines[-1]) >= MAX_RECORD_BYTES:
            raise _create_record_size_error(file, line_count + len(lines))
        try:
            text.isascii() or text.encode()
        except UnicodeEncodeError as error:
            line_number = line_count + len(io.StringIO(text[: error.end], newline="").readlines())
            raise FactmillError(f"{file}, line {line_number}: {NOT_UTF8}") from None
        # A chunk of UTF-16 can end within a line, or between CR and LF.
        last_line = "" if text.endswith("\n") else lines.pop()
        line_count += len(lines)
        yield lines
    if last_line:
        yield [last_line]


def read_lines(file: File) -> Iterator[str]:
    """Return an iterator over the decoded lines of a text file, with their terminators."""
    return itertools.chain.from_iterable(read_line_chunks(file))
