"""The file format that an output path's suffix names."""

import re
from pathlib import PurePosixPath

from factmill.core.errors import FactmillError

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_UNSUPPORTED_COMPRESSION_SUFFIXES = (
    ".7z .br .bz .bzip2 .gzip .lz .lz4 .lzma .lzo .rar .snappy .tar .tbz2 .tgz .txz .z .zip .zstd"
).split()
_FORMAT_BY_SUFFIX = {
    **dict.fromkeys(["", ".tsv", ".tab", ".txt", ".dat", ".out"], "tsv"),
    ".csv": "csv",
    ".json": "json",
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    # An N-Triples document is also valid Turtle, Notation3, N-Quads and TriG.
    **dict.fromkeys([".nt", ".ntriples", ".ttl", ".n3", ".nq", ".trig"], "ntriples"),
}
# A version, a timestamp or `.tmp` names no format, so the preceding suffix decides.
_IGNORED_SUFFIX = re.compile(r"\.(tmp|v?\d+|\d\d[\d_:+tz-]*)")


def resolve_export_format(output: str, requested_format: str | None) -> str:
    """Return `requested_format`, or else the format that the suffix of `output` names."""
    suffix = _get_format_suffix(output)
    if requested_format:
        return requested_format
    if suffix not in _FORMAT_BY_SUFFIX:
        raise FactmillError(
            f"--output {PurePosixPath(output).name}: no export format has the suffix {suffix}. "
            "Use .tsv, .csv, .json, .jsonl, .parquet or .nt, or pass --format"
        )
    return _FORMAT_BY_SUFFIX[suffix]


def validate_report_suffix(output: str) -> None:
    """Raise an error if the suffix of `output` names a format other than HTML."""
    suffix = _get_format_suffix(output)
    if suffix not in ("", ".html", ".htm"):
        raise FactmillError(
            f"--output {PurePosixPath(output).name}: a report is HTML; expected the suffix .html, "
            f"found {suffix}"
        )


def _get_format_suffix(output: str) -> str:
    """Return the lowercase suffix that names a format, or "" if there is none."""
    path = PurePosixPath(output.lower())
    if path.suffix in COMPRESSION_SUFFIXES:
        path = PurePosixPath(path.stem)
    while _IGNORED_SUFFIX.fullmatch(path.suffix):
        path = PurePosixPath(path.stem)
    if path.suffix in (*_UNSUPPORTED_COMPRESSION_SUFFIXES, *COMPRESSION_SUFFIXES):
        raise FactmillError(
            f"--output {PurePosixPath(output).name}: cannot write {path.suffix} here. To compress "
            f"the file, end its name with one of {', '.join(COMPRESSION_SUFFIXES)}"
        )
    return path.suffix
