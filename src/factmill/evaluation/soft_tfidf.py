"""SoftTFIDF (Cohen, Ravikumar and Fienberg 2003): TF-IDF cosine with approximate word matching."""

import math
from collections import Counter
from collections.abc import Sequence

from rapidfuzz.distance import JaroWinkler

# The minimum Jaro-Winkler similarity at which two words match.
MIN_WORD_SIMILARITY = 0.9


class SoftTfidf:
    """A string similarity function whose document frequencies are computed from `texts`."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._text_count = len(texts)
        self._document_frequencies = Counter(word for text in texts for word in set(text.split()))
        self._vector_cache: dict[str, dict[str, float]] = {}

    def _get_vector(self, text: str) -> dict[str, float]:
        """Return the L2-normalized TF-IDF weight of each word of `text`."""
        if text not in self._vector_cache:
            weights = {
                word: math.log(count + 1)
                * math.log((self._text_count + 1) / max(self._document_frequencies[word], 1))
                for word, count in Counter(text.split()).items()
            }
            norm = math.hypot(*weights.values())
            self._vector_cache[text] = {word: weight / norm for word, weight in weights.items()}
        return self._vector_cache[text]

    def __call__(self, text: str, other_text: str) -> float:
        other_vector, total = self._get_vector(other_text), 0.0
        for word, weight in self._get_vector(text).items():
            similarity, closest_word = max(
                ((JaroWinkler.similarity(word, other), other) for other in other_vector),
                default=(0.0, ""),
            )
            if similarity >= MIN_WORD_SIMILARITY:
                total += weight * other_vector[closest_word] * similarity
        return total
