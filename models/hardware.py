"""Configure Accelerate, the numeric precision and the thread count for the available hardware."""

import atexit
import os
import sys
from datetime import timedelta
from typing import Any

import psutil
import torch
import transformers
from accelerate import Accelerator, PartialState

from factmill.conf.docds_settings import Reader
from factmill.conf.settings import Settings

# Scoring processes synchronize only at the final barrier, which one may reach hours before another.
_PROCESS_GROUP_TIMEOUT = timedelta(hours=12)
_MINILM_HIDDEN_SIZE = 384


def start_accelerator(settings: Settings, seed: int | None = None) -> Accelerator:
    """Initialize the process group, the thread count and the seed, and return an accelerator."""
    if seed is not None:
        transformers.set_seed(seed)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Accelerate creates a process group of CPU processes only with `cpu=True`.
    use_cpu = not torch.accelerator.is_available() or os.environ.get("ACCELERATE_USE_CPU") == "true"
    state = PartialState(cpu=use_cpu, timeout=_PROCESS_GROUP_TIMEOUT)
    atexit.register(state.destroy_process_group)
    precision = settings.reader.precision
    use_bf16 = _has_native_bf16(state.device) if precision == "auto" else precision == "bf16"
    # By default, `accelerate launch` limits each process to one thread.
    core_count = min(psutil.cpu_count(logical=False) or 1, len(_get_available_cpus()))
    cores_per_process = max(1, core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    torch.set_num_threads(settings.threads or cores_per_process)
    return Accelerator(cpu=use_cpu, mixed_precision="bf16" if use_bf16 else "no")


def _get_available_cpus() -> set[int] | range:
    """Return the ids of the CPUs in this process's affinity mask."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)


def should_use_int8(settings: Reader, device: torch.device, encoder_config: Any) -> bool:
    """Return whether int8 scoring is known to be faster with no loss of accuracy.

    That has been measured only for MiniLM. Encoders with a larger hidden size may have outlier
    activations that int8 cannot represent.
    """
    return (
        settings.precision == "auto"
        and has_fast_int8(device)
        and encoder_config.model_type == "bert"
        and encoder_config.hidden_act == "gelu"
        and not encoder_config.is_decoder
        and encoder_config.hidden_size <= _MINILM_HIDDEN_SIZE
    )


def has_fast_int8(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU without AMX, which accelerates bf16 too."""
    capabilities = torch.cpu.get_capabilities()
    is_x86_cpu = device.type == "cpu" and capabilities.get("avx2", False)
    return is_x86_cpu and not capabilities.get("amx_bf16", False)


def _has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 instructions. Emulated bf16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(
        is_supported for name, is_supported in capabilities.items() if "bf16" in name
    )
