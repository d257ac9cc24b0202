"""Read gold data: (head, relation, tail) facts, or the expected tails per page and relation."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from factmill.core.errors import FactmillError
from factmill.readers import table_schemas
from factmill.readers.benchmark_formats import read_examples
from factmill.readers.files import File
from factmill.readers.formats import detect_format
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.tables import find_header, read_rows


@dataclass
class Gold:
    """The ground truth against which extracted facts are evaluated."""

    facts: list[tuple[str, ...]] = field(default_factory=list)
    """Distinct (head, relation, tail) tuples."""
    answers: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The expected tails of each annotated (page, relation) pair. A list may be empty."""

    @property
    def pages(self) -> list[str]:
        return sorted({page for page, _ in self.answers})

    @property
    def heads(self) -> list[str]:
        return sorted({head for head, _, _ in self.facts})

    @property
    def relations(self) -> list[str]:
        fact_relations = {relation for _, relation, _ in self.facts}
        answer_relations = {relation for _, relation in self.answers}
        return sorted(fact_relations | answer_relations)

    def select_relation(self, relation: str) -> Gold:
        """Return the facts and answers of `relation`."""
        answers = {query: tails for query, tails in self.answers.items() if query[1] == relation}
        return Gold([fact for fact in self.facts if fact[1] == relation], answers)


def read_gold(files: Iterable[File]) -> Gold:
    """Read and merge gold files. A file with no facts or with an invalid record is an error."""
    gold = Gold()
    for file in files:
        if (format := detect_format(file)) in ("nyt", "opennre"):
            schema = table_schemas.TRIPLES
            statistics = ReadStatistics()
            rows = [
                [example.head.id, example.relation, example.tail.id]
                for _, example in read_examples(file, format, statistics)
                if example.relation
            ]
            statistics.raise_on_errors()
        else:
            schema = find_header(file, [table_schemas.TRIPLES, table_schemas.PAGE_GOLD]).schema
            rows = [row for _, row in read_rows(file, schema)]
        if not any(tail for _, _, tail in rows):
            raise FactmillError(f"{file}: the gold file contains no facts")
        if schema == table_schemas.TRIPLES:
            gold.facts = list(dict.fromkeys([*gold.facts, *map(tuple, rows)]))
        else:
            for page, relation, tail in rows:
                gold.answers.setdefault((page, relation), []).extend([tail] if tail else [])
    return gold
