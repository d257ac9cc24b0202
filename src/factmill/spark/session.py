"""The SparkSession: the one that `spark-submit` or the caller started, or an embedded one."""

import logging
import os
import pkgutil
import re
import signal
import sys
import tempfile
import threading
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from factmill.conf.settings import Settings
from factmill.context.stage_context import StageContext
from factmill.core import interrupts
from factmill.core.console import show_progress
from factmill.core.errors import FactmillError
from factmill.spark import jars
from factmill.spark.java import is_local_master, prepare_jvm
from factmill.spark.packaging import CODE_ARCHIVE, zip_code

_CONTEXT_DEFAULTS = {
    # Recording each expression's call site takes several round trips to the JVM.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Each task has one core.
    "spark.executorEnv.TOKENIZERS_PARALLELISM": "false",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
}
_SQL_DEFAULTS = {
    "spark.sql.execution.arrow.maxBytesPerBatch": "16m",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "20000",
}
# On a small input, code generation and adaptive replanning cost more time than they save.
_SMALL_INPUT_DEFAULTS = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.shuffle.partitions": "1",
}
# Sizes of a stage's compressed input. Adaptive query execution coalesces small shuffle partitions.
_SMALL_INPUT_BYTES = 256 << 10
_MIN_PARTITION_BYTES = 1 << 20
_MAX_PARTITION_BYTES = 8 << 20
_PARTITIONS_PER_CORE = 4
_POLL_INTERVAL_SECONDS = 0.5
_STDERR = 2

# Failures that the user can fix, as they appear in the text of Spark's exceptions.
_PACKAGE_EXCEPTION = re.compile(
    rf"^(?P<class_name>{__name__.partition('.')[0]}\.[\w.]+): (?P<message>.*)", re.MULTILINE
)
_STORAGE_EXCEPTION = re.compile(
    r"^(?:Caused by|): (?P<message>[\w.]+: .*"
    r"(?:No space left on device|Disk quota exceeded|Permission denied|Status Code: 40[13]).*)",
    re.MULTILINE,
)
_IMPORT_EXCEPTION = re.compile(r"^ModuleNotFoundError: (?P<message>.*)", re.MULTILINE)

logger = logging.getLogger(__name__)
_defaulted_keys: set[str] = set()

# PySpark warns about every Arrow function, although no batch here passes through pandas.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


def get_spark(settings: Settings | None = None, is_command: bool = False) -> SparkSession:
    """Return the active SparkSession, or start one. The user's Spark settings take precedence."""
    if active_session := SparkSession.getActiveSession():
        return active_session
    is_embedded = "PYSPARK_GATEWAY_PORT" not in os.environ
    launch_conf = SparkConf(loadDefaults=False)
    if is_embedded and SparkContext._jvm is None:
        prepare_jvm(settings if is_command else None)
        if settings and (connector_jars := jars.get_storage_jars(settings)):
            launch_conf.set("spark.jars", ",".join(jar.as_uri() for jar in connector_jars))
    # Off the main thread, PySpark does not replace the SIGINT handler, and a KeyboardInterrupt
    # cannot abandon a partly started JVM or SparkContext.
    with ThreadPoolExecutor(1) as executor:
        conf = executor.submit(_start_context, launch_conf, is_embedded).result()
    with _defer_interrupts_in_jvm_calls(on_interrupt=lambda: None):
        return SparkSession.builder.config(conf=conf).getOrCreate()


def _start_context(launch_conf: SparkConf, is_embedded: bool) -> SparkConf:
    """Start the JVM and the SparkContext if necessary, and return the session's configuration."""
    if SparkContext._gateway is None:
        SparkContext._ensure_initialized(gateway=_launch_jvm(launch_conf))
    # Once the JVM is running, SparkConf holds the values from spark-submit and spark-defaults.conf.
    conf = SparkConf()
    defaults = dict(_CONTEXT_DEFAULTS)
    if not is_embedded:
        defaults["spark.log.level"] = "FATAL"
    elif conf.get("spark.app.name") == "pyspark-shell":  # Spark treats an embedded JVM as a shell.
        conf.setAppName("factmill").set("spark.ui.showConsoleProgress", "false")
    if is_local_master(conf.get("spark.master", None)):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults |= {
            "spark.ui.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
        }
    if "AWS_ENDPOINT_URL" in os.environ:  # Spark itself passes the endpoint to Hadoop.
        defaults["spark.hadoop.fs.s3a.path.style.access"] = "true"
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    SparkContext.getOrCreate(conf)
    return conf


def _launch_jvm(launch_conf: SparkConf) -> Any:
    """Return a Py4J gateway to the JVM of `spark-submit`, or to a new JVM."""
    stderr_descriptor, _ = interrupts.forward_output(_STDERR)
    try:
        return launch_gateway(launch_conf, popen_kwargs={"stderr": stderr_descriptor})
    finally:
        os.close(stderr_descriptor)


def get_partition_count(total_size: int, max_partition_size: int) -> int:
    """Return the smallest multiple of the core count that gives partitions of at most that size."""
    core_count = get_spark().sparkContext.defaultParallelism
    partitions_per_core = -(-total_size // (max_partition_size * core_count))
    return core_count * max(1, partitions_per_core)


@contextmanager
def configure_stage(
    name: str, context: StageContext, input_bytes: int, is_command: bool
) -> Iterator[None]:
    """Configure Spark for the stage `name`, and restore the session's settings afterwards."""
    with ExitStack() as stack:
        stack.callback(interrupts.raise_if_interrupted)
        spark_context = get_spark(context.settings, is_command).sparkContext
        stack.enter_context(_cancel_jobs_on_interrupt(spark_context))
        ship_code(spark_context)
        if context.settings.work_dir.protocol == "s3" and not _has_class(jars.S3_CLASS):
            raise FactmillError(
                "work_dir: Spark's class path has no S3 connector. Start the job with "
                f"spark-submit.sh, or pass `--packages {jars.S3_PACKAGE}` to Spark"
            )
        size_defaults = _get_size_defaults(input_bytes)
        logger.debug("%s reads %d bytes; Spark defaults: %s", name, input_bytes, size_defaults)
        for key, value in (_SQL_DEFAULTS | size_defaults).items():
            stack.enter_context(set_default_conf(key, value))
        stack.enter_context(_show_task_progress(spark_context, name))
        try:
            yield
        except (PySparkException, Py4JError) as error:
            if message := find_user_error(str(error), name):
                raise FactmillError(message) from None
            raise


def _get_size_defaults(input_bytes: int) -> dict[str, str]:
    """Return the Spark SQL settings that suit a stage with `input_bytes` of input."""
    if input_bytes < _SMALL_INPUT_BYTES:
        return _SMALL_INPUT_DEFAULTS
    target_count = _PARTITIONS_PER_CORE * get_spark().sparkContext.defaultParallelism
    min_count = get_partition_count(input_bytes, _MAX_PARTITION_BYTES)
    max_count = get_partition_count(input_bytes, _MIN_PARTITION_BYTES)
    return {"spark.sql.shuffle.partitions": str(max(min_count, min(target_count, max_count)))}


def ship_code(context: SparkContext) -> None:
    """Send the factmill package to a cluster's executors, once for each SparkContext."""
    if is_local_master(context.master) or CODE_ARCHIVE in (context._python_includes or ()):
        return
    directory = tempfile.mkdtemp(dir=context._temp_dir)  # The JVM deletes it on exit.
    context.addPyFile(str(zip_code(Path(directory))))


@contextmanager
def set_default_conf(key: str, value: str) -> Iterator[None]:
    """Set the Spark SQL setting `key` to `value` within the block, unless the user has set it."""
    conf = get_spark().conf
    previous_value = conf.get(key, None)
    if previous_value is not None and key not in _defaulted_keys:
        yield
        return
    conf.set(key, value)
    _defaulted_keys.add(key)
    try:
        yield
    finally:
        if previous_value is None:
            conf.unset(key)
            _defaulted_keys.discard(key)
        else:
            conf.set(key, previous_value)


def add_graphframes(settings: Settings) -> None:
    """Add GraphFrames to the class path if it is missing."""
    if _has_class(jars.GRAPHFRAMES_CLASS):
        return
    for jar in jars.get_graphframes_jars(settings):
        get_spark().sql(f"ADD JAR {jar.as_uri()}")
    if not _has_class(jars.GRAPHFRAMES_CLASS):
        raise FactmillError(
            "diejob.jars: these JARs do not contain GraphFrames. Remove the setting, or pass "
            f"`--packages {jars.GRAPHFRAMES_PACKAGE}` to Spark"
        )


def _has_class(class_name: str) -> bool:
    jvm: Any = get_spark()._jvm
    class_loader = jvm.Thread.currentThread().getContextClassLoader()
    return class_loader.getResource(class_name.replace(".", "/") + ".class") is not None


def find_user_error(exception_text: str, stage_name: str) -> str | None:
    """Return a message for the cause of a Spark exception, if the user can fix that cause."""
    for match in _PACKAGE_EXCEPTION.finditer(exception_text):
        with suppress(ImportError, AttributeError, TypeError, ValueError):
            if issubclass(pkgutil.resolve_name(match["class_name"]), FactmillError):
                return match["message"]
    if storage_error := _STORAGE_EXCEPTION.search(exception_text):
        return f"{stage_name}: {storage_error['message']}"
    if import_error := _IMPORT_EXCEPTION.search(exception_text):
        return (
            f"an executor's Python lacks a library: {import_error['message']}. Install factmill's "
            "dependencies on the executors, or pass `--pack-environment` to spark-submit.sh"
        )
    return None


@contextmanager
def _poll_in_background(poll: Callable[[], None]) -> Iterator[None]:
    """Call `poll` periodically in a thread, until the block ends or the JVM is unreachable."""
    finished = threading.Event()

    def poll_until_finished() -> None:
        with suppress(Py4JError, ConnectionError):
            while not finished.wait(_POLL_INTERVAL_SECONDS):
                poll()

    thread = threading.Thread(target=poll_until_finished, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def _show_task_progress(context: SparkContext, description: str) -> Iterator[None]:
    """Report the completed fraction of the tasks in Spark's active stages."""
    tracker = context.statusTracker()

    def update_progress() -> None:
        stages = [
            stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage
        ]
        if task_count := sum(stage.numTasks for stage in stages):
            report_progress(sum(stage.numCompletedTasks for stage in stages) / task_count)

    with show_progress(description) as report_progress, _poll_in_background(update_progress):
        yield


@contextmanager
def _cancel_jobs_on_interrupt(context: SparkContext) -> Iterator[None]:
    """Cancel the block's Spark jobs on SIGINT. Jobs of the caller's other threads continue."""
    tag = f"factmill-{uuid.uuid4().hex}"
    with _defer_interrupts_in_jvm_calls(on_interrupt=lambda: context.cancelJobsWithTag(tag)):
        try:
            context.addJobTag(tag)
            yield
        finally:
            context.removeJobTag(tag)


@contextmanager
def _defer_interrupts_in_jvm_calls(on_interrupt: Callable[[], None]) -> Iterator[None]:
    """On SIGINT, call `on_interrupt`, and raise KeyboardInterrupt once no JVM call is pending.

    An interrupted Py4J call logs a traceback and closes its connection, which loses the active
    session and the local properties of the caller's JVM thread. PySpark's handler has the same
    effect, and cancels every job. A handler that a command or an application installed is kept.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    is_pyspark_handler = getattr(previous_handler, "__module__", None) == SparkContext.__module__
    is_replaceable = previous_handler is signal.default_int_handler or is_pyspark_handler
    if not is_replaceable or threading.current_thread() is not threading.main_thread():
        yield
        return
    is_interrupted, can_raise = False, True

    def handle_interrupt(_signal_number: int, frame: FrameType | None) -> None:
        nonlocal is_interrupted, can_raise
        is_interrupted = True
        if can_raise and not _is_in_jvm_call(frame):
            can_raise = False  # Cleanup must not be interrupted in turn.
            raise KeyboardInterrupt

    def retry_interrupt() -> None:
        if is_interrupted:
            on_interrupt()
            signal.raise_signal(signal.SIGINT)

    try:
        signal.signal(signal.SIGINT, handle_interrupt)
        with _poll_in_background(retry_interrupt):
            try:
                yield
            finally:
                can_raise = False
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if is_interrupted:
            on_interrupt()
            raise KeyboardInterrupt from None


def _is_in_jvm_call(frame: FrameType | None) -> bool:
    modules = (caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame))
    return any(module.startswith("py4j.") for module in modules)
