"""Time the reading of each format into Arrow batches, in a separate process on one core.

The inputs are repeated sample files. Times exclude start-up and imports, except for WikiExtractor.
"""

import bz2
import csv
import gzip
import json
import os
import re
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.resource_usage import ResourceUsage, measure_seconds
from benchmarks.speed.table import print_row
from factmill.conf.paths import resolve_path
from factmill.readers import table_schemas
from factmill.readers.files import File
from factmill.readers.read_statistics import ReadStatistics
from factmill.udfs import ingest

ReadFunction = Callable[[Path], object]


def _consume_iterable(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def read_pages(path: Path) -> None:
    _consume_iterable(
        ingest.read_page_batches(
            ingest.CorpusFile(File(resolve_path(path)), False, False), ReadStatistics()
        )
    )


def read_statements(path: Path) -> None:
    source = ingest.KbFile(File(resolve_path(path)), table_schemas.TRIPLES, "en")
    _consume_iterable(ingest.read_statement_batches(source, ReadStatistics()))


def decompress_file(path: Path) -> None:
    with (bz2 if path.suffix == ".bz2" else gzip).open(path) as stream:
        _consume_iterable(iter(lambda: stream.read(1 << 20), b""))


def read_with_csv(path: Path) -> None:
    with path.open(newline="", encoding="utf-8") as lines:
        _consume_iterable(csv.reader(lines, delimiter="\t" if path.suffix == ".tsv" else ","))


def read_lines(path: Path) -> None:
    with path.open(encoding="utf-8") as lines:
        _consume_iterable(lines)


def read_with_arrow(path: Path) -> None:
    import pyarrow.parquet as pq

    pq.read_table(path, use_threads=False)


def read_with_lxml(path: Path) -> None:
    from lxml import etree

    (etree.HTML if path.suffix == ".html" else etree.XML)(path.read_bytes())


def read_with_markdown_it(path: Path) -> None:
    from markdown_it import MarkdownIt

    MarkdownIt().parse(path.read_text(encoding="utf-8"))


def read_with_pandas(path: Path) -> None:
    import pandas as pd

    if ".jsonl" in path.suffixes:
        pd.read_json(path, lines=True)
    elif path.suffix == ".parquet":
        pd.read_parquet(path)
    else:
        pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",")


def read_with_json(path: Path) -> None:
    with bz2.open(path) as lines:
        _consume_iterable(
            json.loads(line.rstrip(b",\n")) for line in lines if line.startswith(b"{")
        )


def read_with_oxigraph(path: Path) -> None:
    import pyoxigraph

    with gzip.open(path) as stream:
        _consume_iterable(pyoxigraph.parse(stream, pyoxigraph.RdfFormat.N_TRIPLES, lenient=True))


def read_with_trafilatura(path: Path) -> None:
    from trafilatura import extract

    extract(path.read_bytes(), fast=True)


def read_with_wikiextractor(path: Path) -> None:
    options = ["-q", "--links", "--no-templates", "--processes=1", "-o", f"{path}.out", path]
    subprocess.run([sys.executable, "-m", "wikiextractor.WikiExtractor", *options], check=True)


@dataclass
class Format:
    samples: str
    copies: int
    """The number of copies of the samples in the small input."""
    read_with_factmill: ReadFunction
    lower_bound: tuple[str, ReadFunction]
    baseline_time: tuple[str, ReadFunction] | None = None


_GZIP, _BZIP2, _CSV = (
    ("gzip", decompress_file),
    ("bzip2", decompress_file),
    ("`csv`", read_with_csv),
)
_PANDAS, _LXML = ("pandas", read_with_pandas), ("lxml", read_with_lxml)
FORMATS = {
    "JSON lines": Format("drug/target.jsonl.gz", 6, read_pages, _GZIP, _PANDAS),
    "CSV of pages": Format("formats/csv/nhs-pages.csv", 150, read_pages, _CSV, _PANDAS),
    "Parquet": Format(
        "formats/csv/nhs-pages.parquet", 150, read_pages, ("Arrow", read_with_arrow), _PANDAS
    ),
    "Text": Format("formats/markdown/colon-polyps.txt", 500, read_pages, ("Lines", read_lines)),
    "Markdown": Format(
        "formats/markdown/*.md", 1, read_pages, ("markdown-it", read_with_markdown_it)
    ),
    "HTML": Format(
        "formats/html/*.html", 1, read_pages, _LXML, ("trafilatura", read_with_trafilatura)
    ),
    "SPL": Format("formats/dailymed/*.xml", 1, read_pages, _LXML),
    "Wikipedia": Format(
        "formats/wikipedia/*.bz2", 1, read_pages, _BZIP2, ("WikiExtractor", read_with_wikiextractor)
    ),
    "WikiExtractor's files": Format("formats/wikiextractor/*.gz", 1, read_pages, _GZIP),
    "NYT10": Format("formats/nyt10/*.txt.gz", 1, read_pages, _GZIP),
    "OpenNRE": Format("formats/opennre/*.gz", 1, read_pages, _GZIP),
    "TSV of triples": Format("drug/triples.tsv", 1, read_statements, _CSV, _PANDAS),
    "Freebase": Format(
        "formats/freebase-rdf/basekb*", 15, read_statements, _GZIP, ("Oxigraph", read_with_oxigraph)
    ),
    "Wikidata": Format(
        "formats/wikidata/*.bz2", 1, read_statements, _BZIP2, ("`json`", read_with_json)
    ),
}


def write_enlarged_inputs(data_dir: Path, samples: str, copies: int, directory: Path) -> list[Path]:
    """Return the paths to read. Single-page files are listed repeatedly; others are
    concatenated.
    """
    source, target = data_dir / samples, directory / f"{copies}{''.join(Path(samples).suffixes)}"
    if source.suffix == ".parquet":
        import pandas as pd

        pd.concat([pd.read_csv(source.with_suffix(".csv"))] * copies).to_parquet(target)
    elif source.suffix == ".txt":
        target.write_bytes(source.with_suffix(".md").read_bytes() * copies)
    elif source.suffix in (".csv", ".tsv"):
        compressed_path = Path(f"{source}.gz")
        table_bytes = (
            gzip.decompress(compressed_path.read_bytes())
            if compressed_path.exists()
            else source.read_bytes()
        )
        header, body = table_bytes.split(b"\n", 1)
        target.write_bytes(header + b"\n" + body * copies)
    elif (matches := sorted(data_dir.glob(samples)))[0].suffix not in (".gz", ".bz2"):
        return matches * copies
    else:
        content, target = matches[0].read_bytes(), directory / f"{copies}-{matches[0].name}"
        parts = [content] * copies
        if "wikipedia" in samples:
            start, body, end = re.split(rb"(?s)(  <page>.*</page>\n)", bz2.decompress(content))
            parts = [bz2.compress(start), *[bz2.compress(body)] * copies, bz2.compress(end)]
        target.write_bytes(b"".join(parts))
    return [target]


def _benchmark_format(name: str, small: list[Path], large: list[Path]) -> None:
    def measure_reads(read: ReadFunction, paths: list[Path]) -> float:
        return measure_seconds(_consume_iterable, map(read, paths))

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    format = FORMATS[name]
    format.read_with_factmill(small[0])
    usages = [
        ResourceUsage(measure_reads(format.read_with_factmill, paths)) for paths in (small, large)
    ]
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2]
    usages[1].megabytes = int(peak.split()[0]) >> 10
    comparisons = []
    for comparison in (format.baseline_time, format.lower_bound):
        if comparison and comparison[1] is not read_with_wikiextractor:
            comparison[1](small[0])
        comparisons.append(comparison and (comparison[0], measure_reads(comparison[1], large)))
    size = sum(path.stat().st_size for path in large) / 1e6
    print_row(f"Reading {name}, {size:.2g} MB", "A worker", usages, *comparisons)


def run_benchmark(bench: Bench) -> None:
    for name in bench.filter_datasets(FORMATS):
        format, directory = FORMATS[name], bench.create_empty_directory("readers")
        inputs = [
            write_enlarged_inputs(bench.data_dir, format.samples, format.copies * n, directory)
            for n in (1, 10)
        ]
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(_benchmark_format, name, *inputs).result()
