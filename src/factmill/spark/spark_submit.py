"""Building and running a job's `spark-submit` command, with the files that the job needs."""

import importlib.resources
import logging
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from factmill.conf.settings import Settings
from factmill.core import interrupts
from factmill.core.errors import FactmillError
from factmill.resources.downloads import SHIPPED_MODELS_DIRECTORY
from factmill.spark import jars, packaging
from factmill.spark.java import is_local_master, prepare_jvm

_PACK_ENVIRONMENT, _SHIP_MODELS = "--pack-environment", "--ship-models"
_VERBOSE, _QUIET = "--verbose", "--quiet"
_FACTMILL_FLAGS = _PACK_ENVIRONMENT, _SHIP_MODELS, _QUIET
_FLAGS = "-v", _VERBOSE, "--supervise", "--load-spark-defaults", *_FACTMILL_FLAGS
_SETTINGS_FILE = "factmill-settings.json"
_PROPERTY_BY_OPTION = {
    "--master": "spark.master",
    "--deploy-mode": "spark.submit.deployMode",
    "--jars": "spark.jars",
    "--packages": "spark.jars.packages",
    "--files": "spark.files",
    "--archives": "spark.archives",
    "--py-files": "spark.submit.pyFiles",
}
_STDOUT, _STDERR = 1, 2
# A process that outlives spark-submit may keep its output pipes open.
_OUTPUT_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split `arguments` into Spark's options, and the job file followed by its arguments."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        index += 2 if _has_separate_value(arguments[index]) else 1
    if index >= len(arguments):
        raise FactmillError(
            "expected [spark options] jobs/<stage>.py [CONFIG] [--set key=value ...]"
        )
    return list(arguments[:index]), list(arguments[index:])


def _has_separate_value(option: str) -> bool:
    return "=" not in option and option not in _FLAGS


def _resolve_properties(options: Sequence[str]) -> dict[str, str]:
    """Return the Spark properties from `options` and from the properties files that Spark reads."""
    option_values: dict[str, str] = {}
    conf_properties: dict[str, str] = {}
    arguments = iter(options)
    for argument in arguments:
        if _has_separate_value(argument):
            name, value = argument, next(arguments)
        else:
            name, _, value = argument.partition("=")
        if name in ("--conf", "-c"):
            key, _, conf_properties[key] = value.partition("=")
        else:
            option_values[name] = value

    paths = (
        [Path(option_values["--properties-file"])] if "--properties-file" in option_values else []
    )
    if not paths or "--load-spark-defaults" in option_values:
        spark_home = os.environ.get("SPARK_HOME", "")
        conf_directory = os.environ.get("SPARK_CONF_DIR") or f"{spark_home}/conf"
        paths.insert(0, Path(conf_directory, "spark-defaults.conf"))
    option_properties = {
        key: option_values[option]
        for option, key in _PROPERTY_BY_OPTION.items()
        if option in option_values
    }
    return _read_properties(paths) | conf_properties | option_properties


def _read_properties(paths: Sequence[Path]) -> dict[str, str]:
    """Return the `spark.*` properties in those of `paths` that exist. Later files override."""
    properties = {}
    for path in filter(Path.is_file, paths):
        for line in path.read_text().splitlines():
            fields = line.replace("=", " ", 1).split(None, 1)
            if line.startswith("spark.") and len(fields) == 2:
                properties[fields[0]] = fields[1].strip()
    return properties


def build_submit_arguments(
    options: Sequence[str], job: Sequence[str], settings: Settings, staging_directory: Path
) -> list[str]:
    """Return the `spark-submit` arguments, and write the files to send to `staging_directory`."""
    properties = _resolve_properties(options)
    job_file, *job_arguments = job
    uris_by_option: dict[str, list[str]] = {option: [] for option in _PROPERTY_BY_OPTION}
    added_options: list[str] = []
    user_jars = properties.get("spark.jars", "") + properties.get("spark.jars.packages", "")
    if settings.uses_extractor("diejob") and "graphframes" not in user_jars:
        uris_by_option["--jars"] += [jar.as_uri() for jar in jars.get_graphframes_jars(settings)]
    if "hadoop-aws" not in user_jars and not _has_s3_connector():
        uris_by_option["--jars"] += [jar.as_uri() for jar in jars.get_storage_jars(settings)]

    if properties.get("spark.submit.deployMode") == "cluster":
        if properties.get("spark.master", "").startswith("spark://"):
            raise FactmillError("Spark runs Python on a standalone master in client mode only")
        # The driver has neither this checkout nor this working directory.
        settings_path = staging_directory / _SETTINGS_FILE
        settings_path.write_text(settings.model_dump_json(), encoding="utf-8")
        uris_by_option["--files"].append(settings_path.as_uri())
        uris_by_option["--py-files"].append(packaging.zip_code(staging_directory).as_uri())
        verbosity_flags = [flag for flag in (_VERBOSE, _QUIET) if flag in job_arguments]
        job_arguments = [_SETTINGS_FILE, *verbosity_flags]
        if _SHIP_MODELS in options:
            models_archive = packaging.zip_models(staging_directory, settings)
            uris_by_option["--archives"].append(
                f"{models_archive.as_uri()}#{SHIPPED_MODELS_DIRECTORY}"
            )
    elif "spark.pyspark.driver.python" not in properties:
        python = os.environ.get("PYSPARK_DRIVER_PYTHON", sys.executable)
        added_options += ["--conf", f"spark.pyspark.driver.python={python}"]
    if _PACK_ENVIRONMENT in options:
        pex_path = packaging.pack_environment()
        uris_by_option["--files"].append(pex_path.as_uri())
        added_options += ["--conf", f"spark.pyspark.python=./{pex_path.name}"]

    # Spark uses only an option's last occurrence, which overrides the property, so merge the lists.
    for option, uris in uris_by_option.items():
        if uris:
            user_uris = properties.get(_PROPERTY_BY_OPTION[option])
            added_options += [option, ",".join(filter(None, [user_uris, *uris]))]
    logger.debug("Options added to spark-submit: %s", " ".join(added_options))

    # Click consumes a verbosity flag that precedes Spark's options, and sets the log level.
    if _VERBOSE in options or logger.isEnabledFor(logging.DEBUG):
        added_options.insert(0, _VERBOSE)
        job_arguments.append(_VERBOSE)
    elif _QUIET in options or not logger.isEnabledFor(logging.INFO):
        job_arguments.append(_QUIET)
    spark_options = [option for option in options if option not in _FACTMILL_FLAGS]
    return [*spark_options, *added_options, job_file, *job_arguments]


def _has_s3_connector() -> bool:
    """Return whether SPARK_HOME includes the S3 connector, as a cluster's Spark often does."""
    spark_home = os.environ.get("SPARK_HOME")
    return bool(spark_home and next(Path(spark_home, "jars").glob("hadoop-aws*.jar"), None))


def run_spark_submit(arguments: Sequence[str], settings: Settings) -> int:
    """Run `spark-submit` with `arguments`, and return its exit code.

    It runs as a child process, so that a signal to this process also stops the Python driver.
    """
    options, _ = split_arguments(arguments)
    # Inputs that a cluster can read may be unreachable from this machine.
    is_local = is_local_master(_resolve_properties(options).get("spark.master"))
    prepare_jvm(settings if is_local else None)
    # A cluster's spark-submit takes precedence. The one that pip installed may not be on the PATH.
    scripts_directory = sysconfig.get_path("scripts")
    os.environ["PATH"] += os.pathsep + scripts_directory
    if shutil.which("spark-submit") == shutil.which("spark-submit", path=scripts_directory):
        # Without SPARK_HOME, the script locates Spark with the first `python3` on the PATH.
        os.environ.setdefault("SPARK_HOME", str(importlib.resources.files("pyspark")))

    stdout, stdout_thread = interrupts.forward_output(_STDOUT)
    stderr, stderr_thread = interrupts.forward_output(_STDERR)
    try:
        exit_code = subprocess.call(["spark-submit", *arguments], stdout=stdout, stderr=stderr)
    finally:
        os.close(stdout)
        os.close(stderr)
    stdout_thread.join(_OUTPUT_TIMEOUT_SECONDS)
    stderr_thread.join(_OUTPUT_TIMEOUT_SECONDS)
    return exit_code if exit_code >= 0 else 128 - exit_code
