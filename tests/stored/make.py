"""Save a small `work_dir` in the current storage format. Run it once whenever FORMAT is raised.

The repository contains no models, so each weights file is replaced by its tensor dtypes and shapes.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import safetensors.numpy
import tokenizers
import transformers
import yaml

import factmill
from factmill.conf.loading import EXAMPLE
from factmill.evaluation.fact_selection import Selection, iterate_fact_batches
from factmill.exports import writer
from factmill.storage.manifest import FORMAT
from factmill.storage.store import Store

output_directory = Path(__file__).resolve().parent / f"format-{FORMAT}"
output_directory.mkdir()
os.chdir(tempfile.mkdtemp())
for name in ("triples.tsv", "entities.tsv", "gold.tsv"):
    shutil.copy(EXAMPLE.with_name(name), name)
for name, line_count in (("pages.jsonl", 10), ("directory.jsonl", 3)):
    Path(name).write_text(
        "".join(EXAMPLE.with_name(name).read_text().splitlines(True)[:line_count])
    )

tokenizer = tokenizers.BertWordPieceTokenizer()
tokenizer.train(["pages.jsonl"], vocab_size=200, show_progress=False)
transformers.BertTokenizer(tokenizer.get_vocab()).save_pretrained("encoder")
sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 200}
transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(
    "encoder"
)
overrides = {"work_dir": "work", "reader": {"encoder": "encoder"}, "diejob": {"tolerance": 0.5}}
overrides["verifier"] = {"max_labelled_pairs": 48}
Path("config.yaml").write_text(yaml.safe_dump(yaml.safe_load(EXAMPLE.read_text()) | overrides))
factmill.run("config.yaml", {"min_confidence": 0.05})

shutil.copy("config.yaml", output_directory)
shutil.copytree(
    "work",
    output_directory / "work",
    # The last two hold absolute paths.
    ignore=shutil.ignore_patterns(".*", "_SUCCESS", "lock", "runs", "owner.json", "checksums.json"),
)
writer.write_export(
    iterate_fact_batches(Store("work"), Selection()), "jsonl", str(output_directory / "facts.jsonl")
)
for path in list(output_directory.rglob("*.safetensors")):
    tensors = safetensors.numpy.load_file(path)
    shapes = {name: [str(tensor.dtype), tensor.shape] for name, tensor in tensors.items()}
    path.with_suffix(".shapes").write_text(json.dumps(shapes) + "\n")
    path.unlink()
