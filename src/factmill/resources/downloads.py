"""Resources that pip cannot install, downloaded to the user's cache directory on first use."""

import asyncio
import importlib.util
import logging
import os
from contextlib import suppress
from pathlib import Path

import filelock
import platformdirs

from factmill.core.errors import FactmillError

logger = logging.getLogger(__name__)

# The directory that contains the shipped models on a driver in cluster mode.
SHIPPED_MODELS_DIRECTORY = Path("factmill-models")


def get_cache_directory() -> Path:
    return Path(os.environ.get("FACTMILL_CACHE") or platformdirs.user_cache_dir("factmill"))


def find_encoder_directory(encoder: str) -> Path | None:
    """Return the directory of an encoder's files, if this machine has any, without downloading."""
    for directory in (Path(encoder), SHIPPED_MODELS_DIRECTORY / encoder):
        if directory.is_dir():
            return directory

    import huggingface_hub

    with suppress(ValueError):  # A path that does not exist is not a valid model name.
        if isinstance(path := huggingface_hub.try_to_load_from_cache(encoder, "config.json"), str):
            return Path(path).parent
    return None


def fetch_encoder_file(encoder: str, name: str, setting: str = "reader.encoder") -> Path:
    """Return the path of the file `name` in `encoder`, a directory or a Hugging Face model name."""
    if Path(encoder).is_dir():
        if not Path(encoder, name).is_file():
            raise FactmillError(f"{setting}: the directory {encoder} has no {name}")
        return Path(encoder, name)
    if (SHIPPED_MODELS_DIRECTORY / encoder / name).is_file():
        return SHIPPED_MODELS_DIRECTORY / encoder / name

    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(encoder, name)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(encoder, name)
        )
    except Exception as error:
        raise FactmillError(
            f"{setting}: `{encoder}` is not a directory, and {name} could not be fetched "
            f"from Hugging Face: {get_first_line(error)}"
        ) from None


def find_spacy_pipeline(name: str) -> Path | None:
    """Return the directory of a spaCy pipeline, if this machine has it, without downloading."""
    roots = [Path(name), SHIPPED_MODELS_DIRECTORY / name]
    if name.isidentifier():
        if (package := importlib.util.find_spec(name)) and package.origin:
            roots.append(Path(package.origin).parent)
        if (prefix := get_cache_directory() / f"spacy-model-{name}").joinpath("installed").exists():
            roots.append(prefix)
    configs = next((root.rglob("config.cfg") for root in roots if root.is_dir()), ())
    config = min(configs, key=lambda path: len(path.parts), default=None)
    return config.parent if config else None


def fetch_spacy_pipeline(name: str, setting: str = "diejob.parser") -> Path:
    """Return the directory of the spaCy pipeline `name`, which is the value of `setting`.

    It is fetched from conda-forge if necessary.
    """
    if not find_spacy_pipeline(name) and name.isidentifier() and not Path(name).is_dir():
        install_conda_package(f"spacy-model-{name}", "3.8.*", with_dependencies=False)
    if directory := find_spacy_pipeline(name):
        return directory
    raise FactmillError(f"{setting}: {name} is not the name or directory of a spaCy pipeline")


def install_conda_package(
    name: str, versions: str, with_dependencies: bool, directory_name: str = ""
) -> Path:
    """Install a conda-forge package in a dedicated prefix, and return the prefix."""
    prefix = get_cache_directory() / (directory_name or name)
    prefix.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(prefix / "lock"):
        if not (prefix / "installed").exists():
            logger.info(f"Fetching {name} from conda-forge")
            try:
                asyncio.run(_install_package(f"{name} {versions}", prefix, with_dependencies))
            except Exception as error:
                raise FactmillError(
                    f"{name} could not be fetched from conda-forge: {get_first_line(error)}"
                ) from None
            (prefix / "installed").touch()
    return prefix


async def _install_package(spec: str, prefix: Path, with_dependencies: bool) -> None:
    import rattler
    from rattler.package_streaming import download_and_extract

    if with_dependencies:
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=virtual_packages)
        await rattler.install(records, prefix, show_progress=False)
        return
    channel_records = await rattler.Gateway().query(
        ["conda-forge"], ["noarch"], [spec], recursive=False
    )
    records = [record for source in channel_records for record in source]
    if not records:
        raise LookupError(f"no package matches `{spec}`")
    newest = max(records, key=lambda record: record.version)
    await download_and_extract(rattler.Client(), newest.url, prefix / "package", newest.sha256)


def get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
