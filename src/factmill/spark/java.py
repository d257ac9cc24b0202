"""Locating or installing the Java version that Spark needs, and configuring its JVM."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import psutil

from factmill.conf.loading import CONF_DIRECTORY
from factmill.conf.settings import Settings
from factmill.context.cache_keys import list_input_files
from factmill.core.errors import FactmillError
from factmill.readers.file_discovery import MissingFileError
from factmill.resources.downloads import get_cache_directory, install_conda_package

JAVA_VERSION = 25
_JAVA_DIRECTORY_NAME = f"openjdk-{JAVA_VERSION}"
# Below this input size, the JVM's optimising compiler costs more time than it saves.
_SMALL_INPUT_BYTES = 8 << 20
_FAST_STARTUP_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
_DISABLE_ARCHIVE_LOGS = "-Xlog:cds*=off,aot*=off"
_MIN_DRIVER_MEGABYTES, _MAX_DRIVER_MEGABYTES = 1024, 16384

logger = logging.getLogger(__name__)


def find_java() -> Path:
    """Return Spark's default `java` if its version matches, or else `factmill setup`'s copy."""
    java_home = os.environ.get("JAVA_HOME")
    default_java = (
        Path(java_home, "bin", "java") if java_home else Path(shutil.which("java") or "java")
    )
    version = _get_java_version(default_java)
    if version == JAVA_VERSION:
        return default_java
    cached_java = get_cache_directory() / _JAVA_DIRECTORY_NAME / "lib" / "jvm" / "bin" / "java"
    if _get_java_version(cached_java) == JAVA_VERSION:
        return cached_java
    if version:
        cause = f"{default_java} is Java {version}"
    elif java_home:
        cause = f"JAVA_HOME={java_home} has no working bin/java"
    else:
        cause = "there is no `java` on the PATH"
    raise FactmillError(
        f"Java {JAVA_VERSION} is needed, but {cause}. "
        "Install it, or run `factmill setup` to download it."
    )


def ensure_java() -> Path:
    """Return the path of `java`, and install it from conda-forge if it is missing."""
    try:
        return find_java()
    except FactmillError:
        install_conda_package(
            "openjdk",
            f"{JAVA_VERSION}.*",
            with_dependencies=True,
            directory_name=_JAVA_DIRECTORY_NAME,
        )
        return find_java()


def prepare_jvm(dedicated_settings: Settings | None = None) -> None:
    """Set the environment variables that select the JVM, its heap size and its logging.

    Pass `dedicated_settings` to tune the JVM for one config's input size, if it runs no other.
    """
    java = find_java()
    if java.is_relative_to(get_cache_directory()):
        os.environ["JAVA_HOME"] = str(java.parent.parent)
    # --driver-memory and spark-defaults.conf take precedence over this variable.
    total_megabytes = psutil.virtual_memory().total >> 20
    megabytes = min(max(total_megabytes // 4, _MIN_DRIVER_MEGABYTES), _MAX_DRIVER_MEGABYTES)
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{megabytes}m")
    options = (
        [_FAST_STARTUP_OPTIONS]
        if dedicated_settings and _has_small_inputs(dedicated_settings)
        else []
    )
    if (archive := _get_class_archive_path()).exists():
        options.append(f'"-XX:SharedArchiveFile={archive}" {_DISABLE_ARCHIVE_LOGS}')
    if "SPARK_CONF_DIR" not in os.environ:
        options.append(
            f"-Dlog4j2.configurationFile={(CONF_DIRECTORY / 'log4j2.properties').as_uri()}"
        )
    os.environ.setdefault("SPARK_SUBMIT_OPTS", " ".join(options))
    logger.debug("Using %s with SPARK_DRIVER_MEMORY=%s", java, os.environ["SPARK_DRIVER_MEMORY"])


def archive_classes() -> bool:
    """Archive the classes that a small job loads, and return whether that succeeded.

    Later JVMs memory-map the archive, or ignore it if it does not match their version or JARs.
    """
    archive = _get_class_archive_path()
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=archive.parent) as directory:
        temporary_archive = Path(directory, archive.name)
        archive_option = f'"-XX:ArchiveClassesAtExit={temporary_archive}"'
        options = f"{archive_option} {_DISABLE_ARCHIVE_LOGS} {_FAST_STARTUP_OPTIONS}"
        job = ["jobs/ingest_kb.py", "--set", f"work_dir={Path(directory, 'work')}"]
        command = [sys.executable, "-m", "factmill", "submit", "--master", "local[2]", *job]
        environment = os.environ | {"SPARK_SUBMIT_OPTS": options}
        result = subprocess.run(command, cwd=directory, env=environment, capture_output=True)
        if is_created := result.returncode == 0 and temporary_archive.exists():
            temporary_archive.replace(archive)
    return is_created


def _get_class_archive_path() -> Path:
    """Return the archive's path, which differs by Python environment, as Spark's JARs do."""
    return (
        get_cache_directory().resolve()
        / "classes"
        / f"{zlib.crc32(os.fsencode(sys.prefix)):08x}.jsa"
    )


def is_local_master(master: str | None) -> bool:
    """Return whether `master` runs Spark in a single local JVM."""
    return (master or "local").partition("[")[0] == "local"


def _has_small_inputs(settings: Settings) -> bool:
    """Return whether the input files total less than `_SMALL_INPUT_BYTES`."""
    keys = "corpus", "score_only", "structured", "kb.triples", "kb.entities"
    try:
        input_bytes = sum(file.size for key in keys for file in list_input_files(key, settings))
    except MissingFileError:  # The stage that reads the file reports the error.
        return False
    return input_bytes < _SMALL_INPUT_BYTES


def _get_java_version(java: Path) -> int | None:
    """Return the major version of the executable `java`, or None if it does not run."""
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    except OSError:
        return None
    match = re.search(r'version "(?:1\.)?(\d+)', banner)
    return int(match[1]) if match else None
