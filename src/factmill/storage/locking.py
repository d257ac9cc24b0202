"""Exclusive access to a `work_dir`, through a lock that is released when its process dies."""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock
import psutil
from upath import UPath

from factmill.conf.paths import is_local
from factmill.core.errors import BusyError, FactmillError
from factmill.storage.filesystem import create_directory

_RENEWAL_INTERVAL_SECONDS, _LEASE_TIMEOUT_SECONDS = 20, 300
_MAX_ATTEMPTS = 3
_LEASE_SUFFIX = ".lease"
_START_TIME_TOLERANCE_SECONDS = 5

LockCheck = Callable[[], None]


def lock_work_dir(work_dir: UPath) -> AbstractContextManager[LockCheck]:
    """Lock `work_dir`, and yield a function that raises if the lock has since been lost."""
    create_directory(work_dir)
    return _hold_file_lock(work_dir) if is_local(work_dir) else _hold_lease(work_dir)


@contextmanager
def _hold_file_lock(work_dir: UPath) -> Iterator[LockCheck]:
    """Hold a file lock, which the operating system releases when the process dies."""
    try:
        lock = filelock.FileLock(str(work_dir / "lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise BusyError(f"{work_dir}: another run is using this work_dir") from None
    with lock:
        yield lambda: None


@contextmanager
def _hold_lease(work_dir: UPath) -> Iterator[LockCheck]:
    """Write a lease file, and proceed only if a listing then shows no other active lease.

    The object store needs no conditional writes, only list-after-write consistency.
    """
    lease = work_dir / "leases" / f"{uuid.uuid4().hex}{_LEASE_SUFFIX}"
    create_directory(lease.parent)
    holder = {
        "machine": _get_machine_id(),
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
    }
    content = json.dumps(holder).encode()
    released = threading.Event()

    def check_lease() -> None:
        if not lease.exists():
            raise FactmillError(
                f"{work_dir}: this run's lease expired, and another run acquired it"
            )

    def renew_lease() -> None:
        last_renewal_time = time.time()
        while not released.wait(_RENEWAL_INTERVAL_SECONDS):
            with suppress(Exception):  # The store may be temporarily unreachable.
                if (
                    time.time() - last_renewal_time > _LEASE_TIMEOUT_SECONDS / 2
                    and not lease.exists()
                ):
                    return
                lease.write_bytes(content)
                last_renewal_time = time.time()

    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    try:
        for _ in range(_MAX_ATTEMPTS):  # Two concurrent runs may each see the other's lease.
            lease.write_bytes(content)
            if not (other_holder := _find_other_holder(lease)):
                break
            lease.unlink()
            time.sleep(random.uniform(0.1, 1))
        else:
            raise BusyError(f"{work_dir}: another run is using this work_dir ({other_holder})")
        renewal_thread.start()
        yield check_lease
    finally:
        released.set()
        if renewal_thread.is_alive():
            renewal_thread.join()
        with suppress(Exception):  # An undeleted lease becomes stale when this process exits.
            lease.unlink(missing_ok=True)


def _find_other_holder(lease: UPath) -> str | None:
    """Describe the holder of another active lease, if there is one, and delete stale leases."""
    now = lease.stat().st_mtime  # All ages are measured by the store's clock.
    for other_lease in lease.parent.iterdir():
        if other_lease.name == lease.name or other_lease.suffix != _LEASE_SUFFIX:
            continue
        with suppress(FileNotFoundError):
            age_seconds = now - other_lease.stat().st_mtime
            holder = json.loads(other_lease.read_bytes() or "{}")
            if holder.get("machine") == _get_machine_id():
                is_active = _is_process_running(holder["pid"], holder["started"])
            else:
                is_active = age_seconds < _LEASE_TIMEOUT_SECONDS
            if is_active:
                return f"process {holder.get('pid')} on {holder.get('machine', ['?'])[0]}"
            other_lease.unlink()
    return None


def _get_machine_id() -> list[str]:
    """Identify the PID namespace, since containers may share a hostname but not their PIDs."""
    namespace = os.readlink("/proc/self/ns/pid") if psutil.LINUX else ""
    boot_id = UPath("/proc/sys/kernel/random/boot_id").read_text() if psutil.LINUX else ""
    return [socket.gethostname(), boot_id.strip(), namespace]


def _is_process_running(pid: int, start_time: float) -> bool:
    """Return whether process `pid` is alive, and is not a later process that reuses the PID."""
    try:
        process = psutil.Process(pid)
        is_same_process = abs(process.create_time() - start_time) < _START_TIME_TOLERANCE_SECONDS
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
