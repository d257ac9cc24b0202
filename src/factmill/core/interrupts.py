"""Stopping a command on SIGINT or SIGTERM, with one line of output and no surviving process.

The Python API does not install these handlers. This module is imported before they are installed,
so it imports nothing that is slow.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    import psutil

# The JVM's shutdown hooks release executors and delete shuffle files, so SIGKILL is a last resort.
_TERMINATION_TIMEOUT_SECONDS = 8
# A library may swallow the KeyboardInterrupt, or cleanup may block on an unreachable store.
_CLEANUP_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.05
_STDERR = 2

_received_signal: signal.Signals | None = None
_has_cleanup = False
_exit_lock = threading.Lock()


def is_factmill_program() -> bool:
    """Return whether this process's main script is the `factmill` command or a job file."""
    directory, name = os.path.split(os.path.abspath(sys.argv[0]))
    if name == "__main__.py":
        return os.path.basename(directory) == "factmill"
    if os.path.basename(directory) == "jobs":
        return os.path.isfile(os.path.join(sys.modules["factmill"].__path__[0], "jobs", name))
    return name == "factmill"


def install_signal_handlers() -> None:
    """Make SIGINT and SIGTERM stop this process and all its descendants."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _handle_signal)


@contextmanager
def clean_up_before_exit() -> Iterator[None]:
    """Raise a signal as KeyboardInterrupt in the block, and exit once the block has unwound.

    The block's `finally` clauses can then write the run summary and release the lease.
    """
    global _has_cleanup
    try:
        _has_cleanup = True
        yield
    finally:
        _has_cleanup = False
        # The exception's type is unreliable: extension modules may convert it to ImportError.
        if _received_signal:
            _exit_process(_received_signal)


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt if a signal was received, in place of the errors that it caused."""
    if _received_signal:
        raise KeyboardInterrupt(_format_message(_received_signal))


def forward_output(destination: int) -> tuple[int, threading.Thread]:
    """Return a file descriptor for a child process, and the thread that copies what it receives.

    Output goes to the file descriptor `destination` until a signal arrives. After that it is
    discarded, because a JVM that is shutting down prints stack traces.
    """
    read_descriptor, write_descriptor = os.pipe()

    def copy_output() -> None:
        with suppress(OSError), open(read_descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(1 << 16):
                while chunk and not _received_signal:
                    chunk = chunk[os.write(destination, chunk) :]

    thread = threading.Thread(target=copy_output, daemon=True)
    thread.start()
    return write_descriptor, thread


def _handle_signal(signal_number: int, _frame: FrameType | None) -> None:
    global _received_signal
    if _received_signal:  # Launchers repeat the signal that the process group already received.
        return
    _received_signal = signal.Signals(signal_number)
    if not _has_cleanup:
        _exit_process(_received_signal)
    _silence_errors()
    # Spark must stop writing before the block releases the lock on the work_dir.
    _terminate_descendants(_received_signal)
    watchdog = threading.Timer(_CLEANUP_TIMEOUT_SECONDS, _exit_process, [_received_signal])
    watchdog.daemon = True
    watchdog.start()
    raise_if_interrupted()


def _silence_errors() -> None:
    """Suppress the tracebacks that Py4J, other threads and finalizers print during shutdown."""
    if logging := sys.modules.get("logging"):
        logging.disable()
    threading.excepthook = lambda _: None
    sys.unraisablehook = _repeat_discarded_interrupt


def _repeat_discarded_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """Raise the interrupt again if it occurred in a finalizer, where Python discards exceptions."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        signal.signal(signal.SIGALRM, lambda *_: raise_if_interrupted())
        signal.setitimer(signal.ITIMER_REAL, _POLL_INTERVAL_SECONDS)


def _terminate_descendants(received_signal: signal.Signals) -> None:
    """Stop every descendant process, and wait until all have exited."""
    import psutil

    descendants: set[psutil.Process] = set()
    deadline = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
    while True:
        # A process that loses its parent leaves this process's tree, so each one is tracked.
        for parent in (psutil.Process(), *descendants):
            with suppress(psutil.Error):
                for child in set(parent.children(recursive=True)) - descendants:
                    descendants.add(child)
                    with suppress(psutil.Error):
                        child.send_signal(received_signal)
                        child.terminate()  # An embedded JVM ignores SIGINT.
        descendants = set(filter(_is_alive, descendants))
        if not descendants or time.monotonic() > deadline + 1:
            return
        if time.monotonic() > deadline:
            for process in descendants:
                with suppress(psutil.Error):
                    process.kill()
        time.sleep(_POLL_INTERVAL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _exit_process(received_signal: signal.Signals) -> NoReturn:
    """Exit without the interpreter's finalization, which would wait for worker threads."""
    with _exit_lock:
        try:
            # The signal may have interrupted the import of psutil, before any child was started.
            with suppress(ImportError, AttributeError):
                _terminate_descendants(received_signal)
            if os.environ.get("RANK", "0") == "0":
                line_break = "\n" if os.isatty(_STDERR) else ""  # The terminal has echoed ^C.
                os.write(_STDERR, f"{line_break}{_format_message(received_signal)}\n".encode())
        finally:
            os._exit(128 + received_signal)


def _format_message(received_signal: signal.Signals) -> str:
    return f"Interrupted by {received_signal.name}"
