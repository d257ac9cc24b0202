"""The verifier's labels, which supplement the KB for relations with few triples."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from factmill.core.metadata import PairLabelsMetadata
from factmill.core.ragged_arrays import Array
from factmill.evaluation.fact_selection import Row
from factmill.models.page_reader.windows import Window
from factmill.storage.store import Store


class PairLabels:
    def __init__(self, rows: Iterable[Row] = (), held_out_heads: Sequence[str] = ()) -> None:
        self.held_out_heads = held_out_heads
        self._rows_by_sentence: dict[int, list[Row]] = defaultdict(list)
        relations = set()
        for row in rows:
            self._rows_by_sentence[row["sentence"]].append(row)
            relations.add(row["relation"])
        self.relations = sorted(relations)

    @classmethod
    def load_table(cls, store: Store) -> PairLabels:
        held_out_heads = store.get_metadata(PairLabelsMetadata).held_out_heads
        return cls(store.read_table("pair_labels").to_pylist(), held_out_heads)

    def mark_facts(self, window: Window) -> tuple[Array, Array]:
        """Return [E, E, R] masks: the triples and positive labels, and the other labelled facts."""
        rows = [
            row
            for sentence in window.row["sentences"]
            for row in self._rows_by_sentence.get(sentence["id"], ())
        ]
        positives, negatives = window.mark_verdicts(rows)
        positives |= window.labels
        return positives, negatives & ~positives
