"""The encoder's tokenizer. The Spark stages and the reader must use the same one."""

import hashlib
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from factmill.core.errors import FactmillError
from factmill.resources.downloads import fetch_encoder_file, get_first_line

# Two special tokens, and two more position embeddings that RoBERTa models reserve.
_RESERVED_POSITIONS = 4
# For encoders with relative positions, whose config has no `max_position_embeddings`.
_DEFAULT_MAX_POSITIONS = 1 << 20


def read_tokenizer_definition(encoder: str, setting: str = "reader.encoder") -> str:
    """Return the encoder's `tokenizer.json`, or convert its legacy tokenizer files to that JSON."""
    try:
        return fetch_encoder_file(encoder, "tokenizer.json", setting).read_text(encoding="utf-8")
    except FactmillError as missing_file_error:
        import transformers

        try:
            wrapper = transformers.AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
            tokenizer = wrapper.backend_tokenizer
        except (OSError, ValueError, ImportError, AttributeError) as error:
            raise FactmillError(f"{missing_file_error}; {get_first_line(error)}") from None
        # With no tokenizer files, Transformers returns a vocabulary of only special tokens.
        if tokenizer.get_vocab_size() <= len(wrapper.all_special_ids):
            raise
        return tokenizer.to_str()


def load_tokenizer(definition: str) -> Tokenizer:
    """Build a tokenizer from the JSON `definition`, with truncation and padding disabled."""
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # A literal "[SEP]" in a page is tokenized as text.
    return tokenizer


def list_single_token_words(definition: str) -> list[str]:
    """Return the lowercase words that are single tokens, as a proxy for frequent words."""
    words = (token.lstrip("Ġ▁") for token in load_tokenizer(definition).get_vocab())
    return [word for word in words if word.isalpha() and word.islower()]


def get_max_text_tokens(config: Mapping[str, Any]) -> int:
    """Return the maximum input length of the encoder with `config`, excluding special tokens."""
    return config.get("max_position_embeddings", _DEFAULT_MAX_POSITIONS) - _RESERVED_POSITIONS


def check_max_tokens(config: Mapping[str, Any], max_tokens: int, prompt_length: int = 0) -> None:
    """Raise if `max_tokens` plus `prompt_length` exceeds the encoder's maximum input length."""
    token_limit = get_max_text_tokens(config) - prompt_length
    if max_tokens > token_limit:
        prompt_note = f" after a question of {prompt_length} tokens" if prompt_length else ""
        raise FactmillError(
            f"documents.max_tokens: {max_tokens} exceeds the limit; "
            f"the encoder reads at most {token_limit} tokens{prompt_note}"
        )


def compute_tokenizer_digest(definition: str) -> str:
    """Return the truncated SHA-256 digest of a tokenizer's JSON `definition`."""
    return hashlib.sha256(definition.encode()).hexdigest()[:32]


def check_tokenizer(definition: str, expected_digest: str) -> None:
    """Raise unless `definition` has `expected_digest`, which is recorded with the documents.

    One model name can resolve to different files on different machines or at different times.
    """
    digest = compute_tokenizer_digest(definition)
    if digest != expected_digest:
        raise FactmillError(
            f"reader.encoder: the documents were built with another tokenizer (digest "
            f"{expected_digest}) than the reader's ({digest}). Use the same local copy of the "
            "encoder directory on every machine."
        )
