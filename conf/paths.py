"""Paths on a mounted file system, S3 or HDFS."""

import os
import re
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator
from upath import UPath

# A secret key can contain a slash, and `host:port/` must not match as `user:password`.
PASSWORD_IN_URL = re.compile(r"(?<=://)[^/:\s]+:(?!\d+/)\S*?@")
_URL = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
# Spark writes to S3 from other processes, so directory listings must not be cached.
_S3_OPTIONS: dict[str, Any] = {"use_listings_cache": False, "default_block_size": 8 << 20}


def validate_url(text: str) -> str:
    """Return `text`, or raise ValueError if it is an unsupported URL or contains credentials.

    The error message omits the URL, so that credentials are not logged.
    """
    if url := _URL.match(text):
        if url[1].lower() not in ("file", "hdfs", "s3", "s3a"):
            raise ValueError(f"{url[1]}:// is unsupported; use a path, or an s3:// or hdfs:// URL")
        if PASSWORD_IN_URL.search(text) or "X-Amz-" in text:
            raise ValueError(
                "a URL contains credentials, which would leak to logs and manifests. Set them in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile or a role"
            )
    return text


def resolve_path(location: object, base: UPath | None = None) -> UPath:
    """Convert a URL or a path to a UPath. A relative path is resolved against `base`."""
    if isinstance(location, UPath):
        return location
    if not isinstance(location, str | int | os.PathLike):
        raise ValueError(f"expected a path or a URL, found {location!r}")
    text = os.path.expanduser(validate_url(str(location)))
    if url := _URL.match(text):
        scheme, url_path = url[1].lower(), url[2]
        if scheme == "file":
            return UPath(url_path)
        url_path = url_path.rstrip("/")
        return (
            UPath(f"hdfs://{url_path}")
            if scheme == "hdfs"
            else UPath(f"s3://{url_path}", **_S3_OPTIONS)
        )
    return UPath(text) if os.path.isabs(text) else (base or UPath(os.getcwd())) / text


def is_local(path: UPath) -> bool:
    return not path.protocol


def format_url(path: UPath) -> str:
    """Return the string that `resolve_path` converts back to `path`."""
    if host := path.storage_options.get("host"):
        port = path.storage_options.get("port")
        return f"{path.protocol}://{host}{f':{port}' if port else ''}{path.path}"
    return str(path)


Location = Annotated[
    UPath, PlainValidator(lambda location: resolve_path(location)), PlainSerializer(format_url)
]
