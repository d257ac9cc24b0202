"""Counts of the records that a reader read, dropped and rejected."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from factmill.core.errors import FactmillError
from factmill.readers.files import NOT_UTF8

# At most this many rejected records are listed per file. Any others are only counted.
_MAX_LISTED_REJECTS = 10_000
_MAX_REASON_CHARACTERS = 300
REJECTED_RECORDS_LABEL = "rejected records"
REJECTED_FILES_LABEL = "rejected files"
# A small corpus may have this many rejected files, up to half of its files, in spite of
# `max_bad_share`. Otherwise one file would exceed the default limit in any corpus of under 100.
_TOLERATED_FILE_COUNT = 10
_ERROR_LOCATION = re.compile(r"(?:, line (\d+))?:? ?")
# More rejected records than this, if they are also the majority, indicate the wrong file format.
# The limit is then checked immediately instead of at the end of the input.
_FAIL_FAST_REJECT_COUNT = 1000


@dataclass
class ReadStatistics:
    """Statistics of reading one or more files. The field names are keys in stored JSON."""

    max_bad_share: float = 0.0
    """The maximum fraction of `records` that may be rejected."""
    records: int = 0
    """The number of records read, including rejected ones."""
    dropped: Counter[str] = field(default_factory=Counter)
    """Record counts by drop reason."""
    rejects: list[tuple[str, int, str]] = field(default_factory=list)
    """The file path, line number and reason of each listed rejected record."""
    refusals: list[str] = field(default_factory=list)
    """The messages of fatal errors that aborted the reading of a file."""
    uses_file_name: bool = False
    """Whether a record's id or title may have been taken from the name of its file."""
    incomplete_records: int = 0
    """The number of rejected rows that only lack a tail, which `max_bad_share` does not limit."""
    files: int = 0
    """The number of corpus files and archive members read, including rejected ones."""

    def reject_record(self, file: object, line_number: int, reason: object) -> None:
        """Count and list an invalid record. `reason` is a message or an exception."""
        self.dropped[REJECTED_RECORDS_LABEL] += 1
        if isinstance(reason, RecursionError):
            reason = "maximum nesting depth exceeded"
        if len(self.rejects) < _MAX_LISTED_REJECTS:
            message = NOT_UTF8 if isinstance(reason, UnicodeError) else str(reason)
            first_line = message[:_MAX_REASON_CHARACTERS].partition("\n")[0]
            self.rejects.append((str(file), line_number, first_line))
        fail_fast_threshold = max(_FAIL_FAST_REJECT_COUNT, self.records / 2)
        if (
            self.records > _FAIL_FAST_REJECT_COUNT
            and self.dropped[REJECTED_RECORDS_LABEL] > fail_fast_threshold
        ):
            self.raise_on_errors()

    def reject_file(self, file: object, error: FactmillError) -> None:
        """Count and list a file whose reading `error` aborted."""
        message = str(error).removeprefix(str(file))
        location = _ERROR_LOCATION.match(message)
        assert location  # The pattern matches an empty prefix.
        self.dropped[REJECTED_FILES_LABEL] += 1
        self.rejects.append((str(file), int(location[1] or 1), message[location.end() :]))

    def create_checkpoint(self) -> tuple[int, int]:
        """Return the current counts of records and of rejected records."""
        return self.records, self.dropped[REJECTED_RECORDS_LABEL]

    def reject_file_if_invalid(self, checkpoint: tuple[int, int]) -> bool:
        """If every record since `checkpoint` was rejected, count one rejected file instead."""
        record_count = self.records - checkpoint[0]
        is_invalid = 0 < record_count == self.dropped[REJECTED_RECORDS_LABEL] - checkpoint[1]
        if is_invalid:
            self.records, self.dropped[REJECTED_RECORDS_LABEL] = checkpoint
            self.dropped[REJECTED_FILES_LABEL] += 1
        return is_invalid

    def raise_on_errors(self) -> None:
        """Raise FactmillError after a fatal error, or if rejections exceed `max_bad_share`."""
        if self.refusals:
            raise FactmillError(min(self.refusals))
        rejected_count = self.dropped[REJECTED_RECORDS_LABEL]
        if rejected_count - self.incomplete_records > self.max_bad_share * self.records:
            raise FactmillError(
                f"{self.describe_first_reject()}. {rejected_count:,} of {self.records:,} records "
                f"were rejected, which exceeds max_bad_share={self.max_bad_share:g}"
            )
        rejected_file_count = self.dropped[REJECTED_FILES_LABEL]
        tolerated_count = min(_TOLERATED_FILE_COUNT, self.files / 2) if self.max_bad_share else 0
        if rejected_file_count > max(self.max_bad_share * self.files, tolerated_count):
            summary = (
                f". {rejected_file_count:,} of {self.files:,} files were rejected, which exceeds "
                f"max_bad_share={self.max_bad_share:g}"
            )
            raise FactmillError(self.describe_first_reject() + (summary if self.files > 1 else ""))

    def describe_rejects(self) -> str:
        """Return the numbers of rejected records and files, and the first rejection."""
        labels = {"records": REJECTED_RECORDS_LABEL, "files": REJECTED_FILES_LABEL}
        counts = (
            f"{self.dropped[key]:,} {noun}" for noun, key in labels.items() if self.dropped[key]
        )
        return f"{' and '.join(counts)} were rejected; the first: {self.describe_first_reject()}"

    def describe_first_reject(self) -> str:
        """Return the location and reason of the first rejected record, by path and line number."""
        return "{}, line {}: {}".format(*min(self.rejects))

    def merge_statistics(self, others: Iterable[ReadStatistics]) -> ReadStatistics:
        """Add the counts and lists of `others` to this instance, and return it."""
        for other in others:
            self.records += other.records
            self.files += other.files
            self.incomplete_records += other.incomplete_records
            self.dropped += other.dropped
            self.rejects += other.rejects
            self.refusals += other.refusals
            self.uses_file_name |= other.uses_file_name
        return self


ReadStatisticsByFile = defaultdict[int, ReadStatistics]
"""Read statistics keyed by file number."""
