"""JARs that Spark does not include, downloaded from Maven Central to the user's cache."""

import logging
import ssl
from pathlib import Path

from factmill.conf.settings import Settings
from factmill.core.errors import FactmillError
from factmill.readers.file_discovery import find_local_files
from factmill.resources.downloads import get_cache_directory

GRAPHFRAMES_PACKAGE = "io.graphframes:graphframes-spark4_2.13:0.12.3"
GRAPHFRAMES_CLASS = "org.graphframes.GraphFramePythonAPI"
S3_PACKAGE = "org.apache.hadoop:hadoop-aws:3.5.0"  # The version of Hadoop in Spark 4.3.
S3_CLASS = "org.apache.hadoop.fs.s3a.S3AFileSystem"

_MAVEN_CENTRAL = "https://repo1.maven.org/maven2"
_DOWNLOAD_TIMEOUT_SECONDS = 60
_GRAPHFRAMES_CHECKSUMS = {
    GRAPHFRAMES_PACKAGE: "a78958f7ea3ac89ed1ea9dbbd1546f403d94151e969bb0de96e33697a5f49f50",
    "io.graphframes:graphframes-graphx-spark4_2.13:0.12.3": (
        "385ea9934bdeedff9cd4591df66ada45ce739148f15fe947a032886997626675"
    ),
}
_S3_CHECKSUMS = {
    S3_PACKAGE: "66bd9eefb938b1a1657487324b63c13df2d8b17164a1dd24e0ef37b905bc5baa",
    "software.amazon.awssdk:bundle:2.35.4": (
        "db4b55f24ad1b4e70f17eb1717a4de76a8dadc5a27d764be7c44ff67b2c1c677"
    ),
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1": (
        "4959a9747cbb479c73c3ffbcd479bee5b014f8b2880994585a8693fb9d24675e"
    ),
}

logger = logging.getLogger(__name__)


def get_graphframes_jars(settings: Settings) -> list[Path]:
    """Return the JARs in `diejob.jars`, or by default the GraphFrames JARs from Maven Central."""
    configured_jars = find_local_files(settings.diejob.jars, settings.data_dir, settings.work_dir)
    return configured_jars or [fetch_jar(*entry) for entry in _GRAPHFRAMES_CHECKSUMS.items()]


def get_storage_jars(settings: Settings) -> list[Path]:
    """Return the connector JARs for `work_dir`. Inputs need none, because Python reads them."""
    if settings.work_dir.protocol != "s3":
        return []
    return [fetch_jar(*entry) for entry in _S3_CHECKSUMS.items()]


def fetch_jar(coordinates: str, sha256: str) -> Path:
    """Return the cached JAR with these Maven `coordinates`, and download it if it is missing."""
    group, artifact, version = coordinates.split(":")
    jar = get_cache_directory().resolve() / "jars" / f"{artifact}-{version}.jar"
    # Pooch would hash a cached file on every call, and the AWS SDK has hundreds of megabytes.
    if not jar.exists():
        url = f"{_MAVEN_CENTRAL}/{group.replace('.', '/')}/{artifact}/{version}/{jar.name}"
        _download_file(url, sha256, jar)
    return jar


def _download_file(url: str, sha256: str, path: Path) -> None:
    import pooch

    logger.info("Fetching %s", path.name)
    pooch.get_logger().setLevel(logging.WARNING)
    # A corporate proxy's certificate is in the system's CA bundle, which Requests would not read.
    ca_bundle = ssl.get_default_verify_paths().cafile
    downloader = pooch.HTTPDownloader(
        chunk_size=1 << 20, timeout=_DOWNLOAD_TIMEOUT_SECONDS, verify=ca_bundle or True
    )
    try:
        pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, downloader=downloader)
    except OSError as error:
        raise FactmillError(f"{url}: {error}. Download it manually to {path}") from None
    except ValueError:
        raise FactmillError(f"{url}: the download's SHA-256 checksum is not {sha256}") from None
    path.chmod(0o644)  # Pooch creates a private file, but several users may share the cache.
