"""Archives of the code, models and libraries that Spark sends to a cluster's machines."""

import importlib.metadata
import logging
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from factmill.conf.settings import NO_NER, Settings
from factmill.core.errors import FactmillError
from factmill.resources.downloads import (
    SHIPPED_MODELS_DIRECTORY,
    fetch_encoder_file,
    fetch_spacy_pipeline,
    get_cache_directory,
)
from factmill.resources.tokenizer import read_tokenizer_definition
from factmill.storage.manifest import compute_fingerprint

CODE_ARCHIVE = "factmill.zip"
# No Spark stage imports these, and Spark provides pyspark itself.
_EXCLUDED_DISTRIBUTIONS = {
    *("accelerate", "onnx", "onnxruntime", "torch", "transformers"),
    *("jinja2", "matplotlib", "pex", "polars", "pyspark"),
}

logger = logging.getLogger(__name__)


def zip_code(output_directory: Path) -> Path:
    """Write an importable archive of the factmill package, and return its path."""
    archive_path = output_directory / CODE_ARCHIVE
    package_directory = Path(__file__).parents[1]
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        # In a checkout, jobs/, udfs/, models/ and conf/ are symbolic links.
        for path in sorted(package_directory.rglob("*.py", recurse_symlinks=True)):
            archive.write(path, path.relative_to(package_directory.parent))
    return archive_path


def zip_models(output_directory: Path, settings: Settings) -> Path:
    """Write an archive of the models that the driver would download, and return its path.

    The driver itself distributes the files that executors need.
    """
    archive_path = output_directory / f"{SHIPPED_MODELS_DIRECTORY}.zip"
    encoder, parser = settings.reader.encoder, settings.diejob.parser
    with zipfile.ZipFile(archive_path, "w") as archive:
        if settings.uses_extractor("docds") and not settings.model and not Path(encoder).is_dir():
            archive.write(fetch_encoder_file(encoder, "config.json"), f"{encoder}/config.json")
            archive.writestr(f"{encoder}/tokenizer.json", read_tokenizer_definition(encoder))
        pipelines = {parser: "diejob.parser"} if settings.uses_extractor("diejob") else {}
        if settings.uses_extractor("docds") and not settings.is_joined and settings.ner != NO_NER:
            pipelines[settings.ner] = "ner"
        for name, setting in pipelines.items():
            if not Path(name).is_dir():
                directory = fetch_spacy_pipeline(name, setting)
                for path in directory.rglob("*"):
                    archive.write(path, Path(name, path.relative_to(directory)))
    return archive_path


def pack_environment() -> Path:
    """Return a cached, executable PEX file of the installed libraries that Spark stages import."""
    requirements = importlib.metadata.requires("factmill") or ()
    required_names = {
        re.split(r"[^\w.-]", requirement)[0]
        for requirement in requirements
        if "extra ==" not in requirement
    }
    names = sorted(required_names - _EXCLUDED_DISTRIBUTIONS)
    installed_versions = sorted(
        f"{distribution.name} {distribution.version}"
        for distribution in importlib.metadata.distributions()
    )
    cache_key = compute_fingerprint(names, installed_versions, sys.version)
    pex_path = get_cache_directory() / "environments" / f"{cache_key}.pex"
    if not pex_path.exists():
        logger.info("Packing the Python environment into a PEX file, which is then cached")
        pex_path.parent.mkdir(parents=True, exist_ok=True)
        options = ["--venv-repository", sys.prefix, "--inherit-path=fallback", "--no-compress"]
        command = [sys.executable, "-m", "pex", *names, *options, "--output-file", str(pex_path)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise FactmillError(f"--pack-environment: pex failed: {result.stderr.strip()}")
    return pex_path
