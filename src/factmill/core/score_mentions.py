"""The mentions that a row of `scores` refers to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]
SENTENCE_COLUMNS = ["id", "start", "text", "entities", "token_starts", "starts", "ends"]


@dataclass(frozen=True)
class Mention:
    sentence: Row
    start: int
    end: int
    """Offsets in the page."""

    @property
    def text(self) -> str:
        offset = self.sentence["start"]
        text: str = self.sentence["text"][self.start - offset : self.end - offset]
        return text


def locate_arguments(score: Row, sentences: Mapping[int, Row]) -> tuple[Mention, Mention]:
    """Return the mentions of the head and of the tail. `sentences` needs `SENTENCE_COLUMNS`."""
    sentence = sentences[score["sentence"]]
    return (
        _locate_mention(
            sentences.get(score["head_sentence"], sentence),
            score["head"],
            score["head_token_start"],
        ),
        _locate_mention(sentence, score["tail"], score["token_start"]),
    )


def _locate_mention(sentence: Row, entity: str, token_start: int | None) -> Mention:
    """Return the mention of `entity` at `token_start`, by default its first."""
    columns = (sentence[name] for name in ("entities", "token_starts", "starts", "ends"))
    return next(
        Mention(sentence, start, end)
        for mentioned_entity, mention_token_start, start, end in zip(*columns, strict=True)
        if mentioned_entity == entity and token_start in (None, mention_token_start)
    )
