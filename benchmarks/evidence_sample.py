"""100 random new facts of two default exports, without their scores, for independent labelling.

The question for each is whether its evidence states it. The verifier's share of the time is
printed too.
"""

import gzip
import itertools
import json
import random
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.resource_usage import ROOT
from factmill.evaluation.fact_selection import iterate_fact_rows
from factmill.pipeline.runner import Pipeline

SAMPLE_SIZE, CODEX_PAGE_COUNT = 100, 5000
_VERIFIER_STAGES = "fit_verifier", "verify_facts"


def sample_facts(pipeline: Pipeline, seed: int = 0) -> Iterator[dict[str, str]]:
    rows = list(iterate_fact_rows(pipeline.store, only_new=True))
    titles = dict(
        zip(*pipeline.store.read_table("pages", ["id", "title"]).to_pydict().values(), strict=True)
    )
    for row in random.Random(seed).sample(rows, min(SAMPLE_SIZE, len(rows))):
        sentences = {
            row["sentence_start"]: row["sentence"],
            row["head_sentence_start"]: row["head_sentence"],
        }
        sentences.pop(None, None)
        yield {
            **{
                name: row[name]
                for name in ("head_name", "relation", "tail_name", "head_text", "tail_text")
            },
            "title": titles[row["page"]],
            "evidence": " [...] ".join(text for _, text in sorted(sentences.items())),
        }


def run_benchmark(bench: Bench) -> None:
    with gzip.open(bench.data_dir / "codex" / "corpus.en.jsonl.gz") as lines:
        (corpus := bench.work_dir / "codex.jsonl").write_bytes(
            b"".join(itertools.islice(lines, CODEX_PAGE_COUNT))
        )
    _, overrides = bench.build_config("wikipedia", (), None)
    pipelines = {
        "wikipedia": Pipeline(ROOT / "docs" / "examples" / "wikipedia.yaml", overrides),
        "codex": bench.create_pipeline("codex", f"corpus={corpus}"),
    }
    for name in bench.filter_datasets(pipelines):
        pipeline = pipelines[name]
        pipeline.run_stages(stages := list(pipeline.stages.values()))
        path = bench.work_dir / f"{name}-sample.jsonl"
        path.write_text("".join(json.dumps(fact) + "\n" for fact in sample_facts(pipeline)))
        seconds = {
            stage.name: pipeline.store.get_manifest(stage.writes[-1]).seconds for stage in stages
        }
        verifier_seconds = sum(map(seconds.pop, _VERIFIER_STAGES))
        print(
            f"{path}: the verifier adds {verifier_seconds:.0f} s to {sum(seconds.values()):.0f} s"
        )
