"""Asynchronous transfers between host and device, and parallel maps that keep a device busy."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from factmill.core.prefetching import map_in_threads

# Worker threads contend for the GIL, so additional cores become intra-op threads of each worker.
MAX_WORKERS = 8
_PREFETCH_WORKERS = 2


def map_with_prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], device: torch.device
) -> Iterator[R]:
    """Map `function` over `items` in order, in background threads unless `device` is a CPU.

    On a CPU, background threads would compete with the model for cores.
    """
    if device.type == "cpu":
        return map(function, items)
    return map_in_threads(function, items, _PREFETCH_WORKERS)


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map `function` over `items` in order, dividing torch's threads among concurrent items.

    This has higher CPU utilization than intra-op parallelism alone.
    """
    thread_count = torch.get_num_threads()
    threads_per_worker = -(-thread_count // MAX_WORKERS)
    worker_count = thread_count // threads_per_worker
    try:
        yield from map_in_threads(
            function, items, worker_count, lambda: torch.set_num_threads(threads_per_worker)
        )
    finally:
        torch.set_num_threads(thread_count)


def pin_tensors[T](tensors: T, device: torch.device) -> T:
    """Copy a dataclass of tensors to pinned memory, for asynchronous transfer to a CUDA device."""
    return _map_tensors(tensors, Tensor.pin_memory) if device.type == "cuda" else tensors


def move_tensors[T](tensors: T, device: torch.device) -> T:
    """Move a dataclass of tensors to `device` without blocking."""
    return _map_tensors(tensors, lambda tensor: tensor.to(device, non_blocking=True))


def start_host_copy[T](tensors: T, device: torch.device) -> Callable[[], T]:
    """Start copying a dataclass of tensors to the host, and return a function that awaits it.

    The function waits only for this copy, and not for kernels that are queued after it.
    """
    if device.type != "cuda":
        return lambda: _map_tensors(tensors, Tensor.cpu)
    host_tensors = move_tensors(tensors, torch.device("cpu"))
    copy_event = torch.cuda.Event()
    copy_event.record()

    def wait_for_copy() -> T:
        copy_event.synchronize()
        return host_tensors

    return wait_for_copy


def _map_tensors(tensors: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Return a copy of the dataclass `tensors` with `function` applied to each field."""
    fields = {name: function(tensor) for name, tensor in vars(tensors).items()}
    return dataclasses.replace(tensors, **fields)
