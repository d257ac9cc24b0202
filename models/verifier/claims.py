"""The text that the entailment model reads for a pair of mentions."""

import re
from dataclasses import dataclass

from factmill.core.score_mentions import Mention
from factmill.models.verifier.entailment import TextPair
from factmill.models.verifier.templates import fill_template

# A longer sentence is cut this many characters before its first argument and after its last.
_LEFT_CONTEXT, _RIGHT_CONTEXT = 200, 100
# Of a longer text between the arguments, only this many characters next to each are kept.
_INNER_CONTEXT = 200
# A long parenthesis that holds neither argument, such as a pronunciation, has many tokens.
_LONG_PARENTHETICAL = re.compile(r"\s*\((?:[^()]|\([^()]*\)){25,}\)")


@dataclass(frozen=True)
class Claim:
    """A premise, and the texts that fill the slots of a template."""

    premise: str
    head: str
    tail: str

    @classmethod
    def from_mentions(cls, head: Mention, tail: Mention) -> Claim:
        first, last = sorted([head, tail], key=lambda mention: mention.start)
        text, offset = first.sentence["text"], first.sentence["start"]
        last_offset = offset
        if last.sentence["start"] != offset:
            last_offset = last.sentence["start"] - len(text) - 1
            text += " " + last.sentence["text"]
        bounds = (
            first.start - offset,
            first.end - offset,
            last.start - last_offset,
            last.end - last_offset,
        )
        left, inner, right = (
            _LONG_PARENTHETICAL.sub("", text[start:end])
            for start, end in ((0, bounds[0]), bounds[1:3], (bounds[3], None))
        )
        if len(inner) > 2 * _INNER_CONTEXT:
            inner = f"{inner[:_INNER_CONTEXT]} ... {inner[-_INNER_CONTEXT:]}"
        premise = left[-_LEFT_CONTEXT:] + first.text + inner + last.text + right[:_RIGHT_CONTEXT]
        return cls(*(" ".join(part.split()) for part in (premise, head.text, tail.text)))

    def build_pair(self, template: str) -> TextPair:
        return self.premise, fill_template(template, self.head, self.tail)
