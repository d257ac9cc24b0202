"""Content hashes of the pretrained models that settings name. Nothing is downloaded for them."""

from collections.abc import Callable, Iterable
from pathlib import Path

from upath import UPath

from factmill.core.errors import FactmillError
from factmill.resources.downloads import find_encoder_directory, find_spacy_pipeline
from factmill.storage.checksums import ChecksumCache, get_local_stamp
from factmill.storage.manifest import compute_fingerprint

ModelHasher = Callable[[str, ChecksumCache], str | None]
"""Returns the hash of the model with that name, or None if this machine has no copy of it."""


def _hash_tokenizer(encoder: str, _: ChecksumCache) -> str | None:
    from factmill.resources.tokenizer import compute_tokenizer_digest, read_tokenizer_definition

    try:
        return (
            compute_tokenizer_digest(read_tokenizer_definition(encoder))
            if find_encoder_directory(encoder)
            else None
        )
    except FactmillError:
        return None


def hash_encoder(encoder: str, cache: ChecksumCache) -> str | None:
    directory = find_encoder_directory(encoder)
    if directory is None or not (weights := list(directory.glob("model*.safetensors"))):
        return None
    return _hash_files([directory / "config.json", *weights], cache)


def _hash_spacy_pipeline(name: str, cache: ChecksumCache) -> str | None:
    directory = find_spacy_pipeline(name)
    return _hash_files(filter(Path.is_file, directory.rglob("*")), cache) if directory else None


def _hash_files(paths: Iterable[Path], cache: ChecksumCache) -> str:
    files = [(UPath(path.absolute()), get_local_stamp(path.stat())) for path in sorted(paths)]
    return compute_fingerprint(cache.get_checksums(files))


# For each model: the setting that names it, and the function that hashes it.
MODELS: dict[str, tuple[str, ModelHasher]] = {
    "tokenizer": ("reader.encoder", _hash_tokenizer),
    "encoder": ("reader.encoder", hash_encoder),
    "verifier": ("verifier.model", hash_encoder),
    "ner": ("ner", _hash_spacy_pipeline),
    "parser": ("diejob.parser", _hash_spacy_pipeline),
}
