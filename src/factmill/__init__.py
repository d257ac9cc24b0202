"""Find the facts that a knowledge base is missing, in an unlabelled corpus."""

import os
from typing import TYPE_CHECKING, Any

from factmill.core import interrupts
from factmill.core.errors import FactmillError

if TYPE_CHECKING:
    from factmill.api import Model, Run, load_model, open_run, run

__all__ = ["FactmillError", "Model", "Run", "load_model", "open_run", "run"]

# The HTTP client of huggingface_hub raises OverflowError for a timeout above 24 days. The variable
# is read when that library is imported.
if len(os.environ.get("HF_HUB_ETAG_TIMEOUT", "")) > len(_MAX_HUB_TIMEOUT := "999999"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = _MAX_HUB_TIMEOUT

# A job file goes on to import PyTorch or PySpark, which takes seconds, before it calls `run_job`.
if interrupts.is_factmill_program():
    interrupts.install_signal_handlers()


def __getattr__(name: str) -> Any:
    """Import the API on first use, because executors and `--help` do not need it."""
    if name not in __all__:
        raise AttributeError(f"module 'factmill' has no attribute {name!r}")
    from factmill import api

    return getattr(api, name)
