import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from page_windows import RELATIONS, make_sentences, pack_windows

from factmill.core.schemas import MAX_TAIL_COUNT
from factmill.udfs.docds.windows import MAX_WINDOW_MENTIONS, PAIR_IN_NO_WINDOW

ENTITIES = st.sampled_from("ABCDEF")
SENTENCE = st.tuples(ENTITIES, st.lists(ENTITIES | st.sampled_from(["x", "7", "A/B"]), max_size=7))
PAGES = st.lists(st.lists(SENTENCE, min_size=1, max_size=9), min_size=1, max_size=3)
TRIPLES = st.lists(
    st.tuples(ENTITIES, st.sampled_from(RELATIONS), ENTITIES), unique=True, max_size=25
)


def list_sentence_starts(windows, sentences):
    starts = {row["id"]: row["start"] for row in sentences}
    return [[starts[sentence["id"]] for sentence in row["sentences"]] for row in windows]


def test_window_repeats_the_last_sentences_that_fit_in_a_quarter():
    sentences = make_sentences("p", " . ".join(["A x x B"] * 7))
    windows = pack_windows(sentences, max_tokens=16)
    assert list_sentence_starts(windows, sentences) == [[0, 10, 20, 30], [30, 40, 50, 60]]


def test_long_list_is_split_by_mention_count():
    windows = pack_windows(make_sentences("p", " . ".join(["A B C D"] * 70)))
    assert max(len(row["span_starts"]) for row in windows) == MAX_WINDOW_MENTIONS
    assert sum(row["n_tokens"] for row in windows) <= 1.35 * 280


@settings(max_examples=60)
@given(PAGES, TRIPLES, st.integers(8, 30), st.integers(1, 5))
def test_windows_match_naive_definitions(pages, triples, max_tokens, batch_size):
    sentences = [
        row
        for index, page in enumerate(pages)
        for row in make_sentences(f"p{index}", " . ".join(" ".join([a, *b]) for a, b in page))
    ]
    sentences_by_id, drop_counts = {row["id"]: row for row in sentences}, Counter()
    windows = pack_windows(sentences, triples, max_tokens, counts=drop_counts)
    assert windows == pack_windows(sentences, triples, max_tokens, batch_size=batch_size)
    covered_pairs = set()
    for window in windows:
        rows = [sentences_by_id[sentence["id"]] for sentence in window["sentences"]]
        covered_pairs.update(itertools.combinations_with_replacement([r["id"] for r in rows], 2))
        assert len({row["page"] for row in rows}) == 1
        assert window["token_ids"] == b"".join(row["token_ids"] for row in rows)
        words = " ".join(row["text"] for row in rows).split()
        assert window["n_tokens"] == len(words) <= max_tokens
        candidates = window["candidates"]
        spans = zip(window["span_starts"], window["span_candidates"], strict=True)
        assert [(start, candidates[index]) for start, index in spans] == [
            (start, entity)
            for start, word in enumerate(words)
            if word != "x"
            for entity in word.split("/")
        ]
        assert window["candidate_names"] == [next(w for w in words if c in w) for c in candidates]
        assert window["tails_only"] == ["7"] * ("7" in words)
        answers = zip(window["answer_heads"], window["answers"], strict=True)
        assert sorted((head, *answer.values()) for head, answer in answers) == sorted(
            (h, r, t) for h, r, t in triples if h != t and {h, t} <= set(candidates)
        )
        tail_counts = Counter(
            (head, relation) for head, relation, _ in triples if head in candidates
        )
        assert {
            (candidates[entry["candidate"]], entry["relation"]): entry["count"]
            for entry in window["tail_counts"]
        } == {key: min(count, MAX_TAIL_COUNT) for key, count in tail_counts.items()}
    assert {first for first, _ in covered_pairs} == set(sentences_by_id)
    pair_count = sum(len(page) * (len(page) + 1) // 2 for page in pages)
    assert drop_counts[PAIR_IN_NO_WINDOW] == pair_count - len(covered_pairs)
