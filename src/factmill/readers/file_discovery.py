"""Expand the paths, globs, directories and URLs of a config into input files."""

import functools
import glob
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from upath import UPath

from factmill.conf.paths import is_local, resolve_path
from factmill.conf.sources import Source
from factmill.core.errors import FactmillError
from factmill.readers.files import HIDDEN_PREFIXES, File
from factmill.storage.checksums import get_local_stamp, get_remote_stamp

FileEntry = tuple[UPath, int, str]
"""A file's path, its size, and a stamp that changes when its content changes."""


class MissingFileError(FactmillError):
    pass


def find_input_files(sources: Iterable[Source], data_dir: UPath, work_dir: UPath) -> list[File]:
    """Return the files that `sources` match.

    Hidden files, marker files and `work_dir` are skipped inside directories.
    """
    files: dict[tuple[str, str], File] = {}
    base = str(data_dir).rstrip("/") + "/"
    for source in sources:
        source_path, options = (
            resolve_path(source.path, data_dir),
            source.model_dump(exclude={"path"}),
        )
        options["pattern"] = source.path
        source_path = source_path if is_local(source_path) else source_path.resolve()
        entries = list(
            _list_local_files(source_path, data_dir, work_dir)
            if is_local(source_path)
            else _list_remote_files(source_path, work_dir)
        )
        is_directory = source_path.is_dir()
        if not entries:
            problem = "this directory has no files" if is_directory else "no such file"
            raise MissingFileError(f"{source_path}: {problem}")
        for path, size, stamp in entries:
            name = str(path).removeprefix(base)
            file = File(path, name, is_named=not is_directory, size=size, stamp=stamp, **options)
            files[file.identity] = file
    return list(files.values())


def find_local_files(patterns: Iterable[str], data_dir: UPath, work_dir: UPath) -> list[Path]:
    files = find_input_files((Source(path=pattern) for pattern in patterns), data_dir, work_dir)
    if remote_files := [file for file in files if not is_local(file.path)]:
        raise FactmillError(f"{remote_files[0]}: expected a file on the driver's local disk")
    return [Path(file.path.path) for file in files]


def _list_local_files(source_path: UPath, data_dir: UPath, work_dir: UPath) -> Iterator[FileEntry]:
    resolve_directory = functools.cache(Path.resolve)

    def walk_tree(path: Path) -> Iterator[FileEntry]:
        if not path.is_dir():
            status = path.stat()
            # A symlink keeps its name, because the suffix selects the format.
            resolved_path = UPath(resolve_directory(path.parent) / path.name)
            yield resolved_path, status.st_size, get_local_stamp(status)
        elif str(path.resolve()) != str(work_dir):
            for child in sorted(path.iterdir()):
                if not child.name.startswith(HIDDEN_PREFIXES):
                    yield from walk_tree(child)

    # Glob characters in `data_dir` are literal.
    pattern = source_path.path.removeprefix(f"{data_dir}/")
    root = data_dir.path if is_local(data_dir) else "/"
    names = [pattern] if source_path.exists() else glob.glob(pattern, root_dir=root, recursive=True)
    for name in sorted(names):
        yield from walk_tree(Path(root, name))


def _list_remote_files(source_path: UPath, work_dir: UPath) -> Iterator[FileEntry]:
    """Yield the matching remote files, from directory listings to avoid one request per file."""
    fs, requested_path = source_path.fs, source_path.path.rstrip("/")
    matches = (
        {requested_path: fs.info(requested_path)}
        if fs.exists(requested_path)
        else fs.glob(requested_path, detail=True)
    )
    for match, info in sorted(matches.items()):
        listing = fs.find(match, detail=True) if info["type"] == "directory" else {match: info}
        for name, file_info in sorted(listing.items()):
            relative_path = name.removeprefix(match) if name != requested_path else ""
            parts = [
                posixpath.basename(match) if match != requested_path else "",
                *relative_path.split("/"),
            ]
            has_hidden_part = any(part.startswith(HIDDEN_PREFIXES) for part in parts)
            is_hidden = has_hidden_part or name.endswith("/")
            if not is_hidden and (
                name == requested_path or not name.startswith(f"{work_dir.path}/")
            ):
                path = UPath(name, protocol=source_path.protocol, **source_path.storage_options)
                yield path, file_info["size"], get_remote_stamp(file_info)
