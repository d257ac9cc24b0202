"""The frozen encoder's states, which training computes once and scoring then reuses.

On a CPU, encoding takes most of the time of scoring, and a window's states do not depend on its
batch. They are stored with the unfinished work of `scores`, so publishing that table deletes them.
"""

import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import torch
from accelerate import Accelerator
from torch import Tensor
from upath import UPath

from factmill.models.page_reader.model import PageReader
from factmill.storage import filesystem, work_units
from factmill.storage.store import Store

_WINDOWS_PER_FILE = 500


def get_state_directory(store: Store, reader: PageReader, accelerator: Accelerator) -> UPath:
    """Return the directory for the states of the stored reader, in this process's precision."""
    precision = accelerator.device.type, accelerator.mixed_precision, reader.int8_layers is not None
    return store.get_partial_directory(
        "scores", "states", store.get_manifest("reader").digest, precision
    )


def save_states(directory: UPath, states_by_window: Mapping[int, Tensor]) -> None:
    for ids in itertools.batched(states_by_window, _WINDOWS_PER_FILE, strict=False):
        states = [states_by_window[window_id].numpy().tobytes() for window_id in ids]
        work_units.save_unit(directory, pa.table({"id": ids, "states": states}))


def load_states(directory: UPath, hidden_size: int) -> dict[int, Tensor]:
    """Return the [T, H] float16 states of each stored window, by id."""
    states_by_window = {}
    for path in work_units.list_units(directory):
        with filesystem.open_parquet_file(path) as file:
            rows = file.read().to_pydict()
        for window_id, content in zip(rows["id"], rows["states"], strict=True):
            states = np.frombuffer(content, np.float16).reshape(-1, hidden_size)
            states_by_window[window_id] = torch.tensor(states)
    return states_by_window
