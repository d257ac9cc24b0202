"""Compare the joined extractor with each extractor alone, with the full KB and with 10% of it.

The reader scores only the heads of the pages that have gold labels, and the validation heads.
"""

import pyarrow.compute as pc

from benchmarks.bench import Bench
from benchmarks.diejob_accuracy import write_kb_sample
from factmill.core.metadata import CurvesMetadata
from factmill.evaluation.gold import read_gold
from factmill.pipeline.runner import Pipeline


def create_test_pipeline(
    bench: Bench, name: str, *overrides: str, run_name: str | None = None
) -> Pipeline:
    pipeline = bench.create_pipeline(name, *overrides, run_name=run_name)
    pipeline.run_stages(pipeline.list_required_stages("find_lists"))
    heads = pipeline.settings.work_dir / "heads.tsv"
    pages = read_gold(
        pipeline.context.list_inputs("gold") + pipeline.context.list_inputs("tuning_gold")
    ).pages
    lists = pipeline.store.open_dataset("lists").to_table(["head"], pc.field("page").isin(pages))
    text = "\n".join(["head", *sorted(lists["head"].unique().to_pylist())])
    if not heads.exists() or heads.read_text(encoding="utf-8") != text:
        heads.write_text(text, encoding="utf-8")
    return bench.create_pipeline(name, *overrides, f"heads={heads}", run_name=run_name)


def run_benchmark(bench: Bench) -> None:
    print("| Dataset | System | F1 | P | R | AUC | SoftTFIDF F1 | ECE |\n" + "| --- " * 8 + "|")
    for name in bench.filter_datasets(["disease", "drug"]):
        if not (sample_path := bench.work_dir / f"{name}-kb-sample.tsv").exists():
            write_kb_sample(bench.create_pipeline(name).context, sample_path)
        for label, overrides in {
            name: [],
            f"{name}-kb-sample": [f"kb.triples={sample_path}"],
        }.items():
            pipeline = create_test_pipeline(bench, name, *overrides, run_name=label)
            pipeline.run_stages(list(pipeline.stages.values()))
            metrics = pipeline.store.get_metadata(CurvesMetadata).metrics
            for system in ("diejob", "docds", "joined"):
                exact, soft = (
                    metrics[f"{system} ({matching})"] for matching in ("exact", "SoftTFIDF")
                )
                values = *(exact[key] for key in ("F1", "P", "R", "AUC")), soft["F1"], exact["ECE"]
                cells = " | ".join(f"{value:.3f}" for value in values)
                print(f"| {label} | {system} | {cells} |", flush=True)
