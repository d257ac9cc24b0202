"""Check before training that the reader works with the configured encoder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from upath import UPath

from factmill.core.errors import FactmillError
from factmill.models.reader.base import BaseReader
from factmill.resources.downloads import get_first_line

_SCORE_TOLERANCE = 1e-3


@contextmanager
def reject_incompatible_encoder(encoder_name: str) -> Iterator[None]:
    """Convert an exception raised in the block to an error that names the encoder."""
    try:
        yield
    except FactmillError, OSError, MemoryError:
        raise
    except Exception as error:  # Each architecture in Transformers raises different types.
        raise FactmillError(
            f"reader.encoder: {encoder_name} is not supported, because the reader cannot train, "
            f"save and load it ({type(error).__name__}: {get_first_line(error)}). "
            "Use a BERT-style encoder."
        ) from None


def reload_reader[T: BaseReader](reader: T, compute_output: Callable[[T], Tensor]) -> T:
    """Save and load `reader`, check that `compute_output` is unchanged, and return the copy.

    The weights of `reader` and the random number generator's state are unchanged.
    """
    with torch.random.fork_rng(devices=[]), tempfile.TemporaryDirectory() as directory:
        reader.save_model(UPath(directory))
        loaded = type(reader).load_model(UPath(directory))
        with torch.no_grad():
            expected, actual = compute_output(reader.eval()), compute_output(loaded.eval())
    if not torch.allclose(actual, expected, _SCORE_TOLERANCE, _SCORE_TOLERANCE):
        raise ValueError("the loaded reader's scores differ from the saved reader's")
    return loaded
