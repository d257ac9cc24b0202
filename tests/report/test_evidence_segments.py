"""Tests of the splitting of evidence into highlighted and collapsed segments."""

import pytest

from factmill.report.evidence_segments import split_evidence

ROLE_FORMATS = {
    **{"text": "{}", "gap": "{}", "collapsed": "({})"},
    **{"head": "<{}>", "tail": "*{}*", "head tail": "<*{}*>"},
}


def make_record(page, sentence, tail, head=None, head_sentence=None):
    """Return an evidence record. Without `head`, it lacks the `head_*` keys, as old tables do."""
    sentence_start = page.index(sentence)
    tail_start = page.index(tail, sentence_start)
    record = {"sentence": sentence, "sentence_start": sentence_start}
    record |= {"tail_start": tail_start, "tail_end": tail_start + len(tail)}
    if head:
        record |= {"head_start": page.rindex(head), "head_end": page.rindex(head) + len(head)}
    if head_sentence:
        record |= {"head_sentence": head_sentence, "head_sentence_start": page.index(head_sentence)}
    return record


def format_segments(record, head_name="Ann"):
    segments = split_evidence(record, head_name)
    return "".join(ROLE_FORMATS[role].format(text) for text, role in segments)


@pytest.mark.parametrize(
    ("sentence", "head", "expected"),
    [
        ("Ann said that she left Oslo.", "she", "Ann said that <she> left *Oslo*."),
        ("Oslo Bank", "Oslo Bank", "<*Oslo*>< Bank>"),
        ("Ann said that Ann left Oslo Annex.", None, "Ann said that <Ann> left *Oslo* Annex."),
        ("她说Ann住在Oslo", None, "她说<Ann>住在*Oslo*"),
        ("She left Oslo.", None, "She left *Oslo*."),
    ],
)
def test_head_is_highlighted_by_offsets_or_else_by_its_nearest_whole_word(sentence, head, expected):
    assert format_segments(make_record(f"😀 Intro. {sentence}", sentence, "Oslo", head)) == expected


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("Ann sang.\nShe left Oslo.", "<Ann> sang. She left *Oslo*."),
        ("She left Oslo. It rained. Ann sang.", "She left *Oslo*. […] <Ann> sang."),
    ],
)
def test_two_sentences_are_in_page_order(page, expected):
    record = make_record(page, "She left Oslo.", "Oslo", "Ann", "Ann sang.")
    assert format_segments(record) == expected


def test_text_far_from_both_mentions_is_collapsed_and_bounded():
    context = "-" * 160
    page = f"a{context}Ann{context}b{context}Oslo{context}{'c' * 9000}"
    expected = f"(a){context}<Ann>{context}(b){context}*Oslo*{context}"
    expected += f"({'c' * 2000} […] {'c' * 2000})"
    assert format_segments(make_record(page, page, "Oslo", "Ann")) == expected
