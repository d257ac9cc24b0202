"""Time the remaining commands and the Python API on the `reader` run, and the bundled example."""

import sys

from benchmarks.bench import Bench
from benchmarks.resource_usage import ResourceUsage, measure_seconds
from benchmarks.speed.documents import load_texts, write_corpus
from benchmarks.speed.reader import RUN_NAME, build_overrides
from benchmarks.speed.readers import decompress_file
from benchmarks.speed.table import print_row

_EXTRACT_SCRIPT = """
import sys, factmill
texts = open(sys.argv[1], encoding="utf-8").read().split("\\n")
factmill.load_model(sys.argv[2], dict(s[6:].split("=") for s in sys.argv[3:])).extract(texts)
"""


def run_benchmark(bench: Bench) -> None:
    overrides = build_overrides(bench, 10)
    pipeline = bench.create_pipeline("freebase", *overrides, run_name=RUN_NAME)
    pipeline.run_stages(list(pipeline.stages.values()))

    def measure_on_freebase(*command: object) -> ResourceUsage:
        return bench.measure_on_dataset(command, "freebase", *overrides, run_name=RUN_NAME)

    python_startup = "Python", bench.measure_command([sys.executable, "-c", ""]).seconds
    print_row(
        "`--help`",
        "`factmill`",
        [bench.measure_command(["factmill", "--help"])],
        lower_bound=python_startup,
    )
    [fact] = pipeline.store.read_table("facts", ["head", "relation"]).slice(0, 1).to_pylist()
    arrow_import = (
        "Importing Arrow",
        bench.measure_command([sys.executable, "-c", "import pyarrow.dataset"]).seconds,
    )
    for label, arguments in {
        "`run`, with every stage fresh": ["run"],
        "`status`": ["status"],
        "`explain`": ["explain", *fact.values()],
        "`clean`": ["clean"],
    }.items():
        print_row(
            label,
            "`factmill`",
            [measure_on_freebase("factmill", *arguments)],
            lower_bound=arrow_import,
        )

    corpora = [write_corpus(bench, copies) for copies in (1, 10)]
    preview_command = ["sh", "-c", 'factmill preview "$0" > /dev/null']
    lower_bound = "gzip", measure_seconds(decompress_file, corpora[1])
    print_row(
        "`preview`",
        "`factmill`",
        [bench.measure_command([*preview_command, c]) for c in corpora],
        lower_bound=lower_bound,
    )

    dry_run = ["factmill", "run", "--dry-run"]
    usages = [
        bench.measure_from_scratch(dry_run, "freebase", f"corpus={c}", run_name="dry")
        for c in corpora
    ]
    print_row("`run --dry-run`", "`factmill`", usages)

    usages = []
    for page_count in (50, 500):
        (path := bench.work_dir / "texts.txt").write_text("\n".join(load_texts(bench)[:page_count]))
        usages.append(measure_on_freebase(sys.executable, "-c", _EXTRACT_SCRIPT, path))
    print_row(f"`load_model`, and `extract` on {page_count} pages", "Python", usages)

    demo = bench.measure_command(
        ["factmill", "run", f"--set=work_dir={bench.create_empty_directory('demo')}"]
    )
    print_row("**The bundled example**", "`factmill run`", [demo])
