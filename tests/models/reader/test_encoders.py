"""The reader modes with each tokenizer algorithm, on small encoders with random weights."""

import shutil

import numpy as np
import pytest
import transformers

from factmill.core.errors import FactmillError
from factmill.evaluation.fact_selection import iterate_fact_rows
from factmill.models.reader.encoders import compile_layers
from factmill.resources.downloads import fetch_encoder_file
from factmill.resources.tokenizer import (
    compute_tokenizer_digest,
    load_tokenizer,
    read_tokenizer_definition,
)

SMALL_CONFIG = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER_CONFIGS = {
    # WordPiece, with no segment embeddings.
    "distilbert/distilbert-base-uncased": SMALL_CONFIG,
    # Byte-level BPE.
    "FacebookAI/roberta-base": SMALL_CONFIG,
    # SentencePiece, with no start token.
    "google-t5/t5-small": SMALL_CONFIG | {"num_decoder_layers": 1},
}
TOWNS = ["Åre", "São Tomé", "Oslo", "Zürich"]


def save_small_encoder(name, directory):
    config = transformers.AutoConfig.from_pretrained(fetch_encoder_file(name, "config.json").parent)
    config.update(ENCODER_CONFIGS[name])
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    shutil.copyfile(fetch_encoder_file(name, "tokenizer.json"), directory / "tokenizer.json")


@pytest.mark.parametrize(
    ("model_type", "expected_names"), [("bert", ["BertLayer"] * 3), ("albert", ["AlbertModel"])]
)
def test_compile_layers_compiles_each_layer_or_else_the_encoder(
    monkeypatch, model_type, expected_names
):
    config = transformers.AutoConfig.for_model(
        model_type, **SMALL_CONFIG | {"num_hidden_layers": 3}
    )
    compiled_modules = []
    monkeypatch.setattr(
        "torch.nn.Module.compile", lambda module, dynamic: compiled_modules.append(module)
    )
    compile_layers(transformers.AutoModel.from_config(config))
    assert [type(module).__name__ for module in compiled_modules] == expected_names


@pytest.mark.parametrize("name", ENCODER_CONFIGS)
def test_reader_trains_and_scores_per_question_and_by_page(project, spark, name):
    people = {f"Zoë{i}": (TOWNS[i % 4], TOWNS[(i + 1 + i // 4 % 3) % 4]) for i in range(60)}
    project.write_pages(
        f"😀 Café\u200b \x07{person} was born in {birthplace}😀, far\x00 from ({other_town})."
        for person, (birthplace, other_town) in people.items()
    )
    project.write_triples(
        [(person, "born_in", towns[0]) for person, towns in list(people.items())[:48]]
    )
    project.write_table("entities.tsv", "id name", [(person, person) for person in people])
    save_small_encoder(name, project.directory / "encoder")
    training_settings = {"epochs": 12, "batch_tokens": 256, "learning_rate": 0.003}
    project.write_config(
        kb={"triples": "triples.tsv", "entities": "entities.tsv"},
        reader={"encoder": str(project.directory / "encoder")} | training_settings,
    )
    project.run_stage("score_documents", "reader.mode=per_question", "reader.features=paper")
    per_question_rows = project.read_rows("scores")
    store = project.run_stage("merge_facts", "reader.epochs=3").store
    withheld_pairs = {(person, towns[0]) for person, towns in list(people.items())[48:]}
    for rows in (per_question_rows, iterate_fact_rows(store, 0)):
        ascending_rows = sorted(rows, key=lambda row: row["confidence"])
        best_tails = {row["head"]: row["tail"] for row in ascending_rows}
        assert withheld_pairs <= set(best_tails.items())
    assert all(row["tail_text"] == row["tail_name"] for row in iterate_fact_rows(store, 0))

    tokenizer = load_tokenizer(read_tokenizer_definition(name))
    for row in project.read_rows("documents"):
        token_ids = np.frombuffer(row["token_ids"], "<i4").tolist()
        spans = zip(row["span_candidates"], row["span_starts"], row["span_ends"], strict=True)
        for candidate_index, start, end in spans:
            entity = row["candidates"][candidate_index] if candidate_index >= 0 else row["head"]
            if entity == "Oslo":
                # WordPiece encodes a word with an adjacent emoji as one unknown token.
                span_text = tokenizer.decode(token_ids[start:end], skip_special_tokens=False)
                assert span_text.strip().lower() in (entity.lower(), "[unk]")


def test_train_reader_rejects_a_tokenizer_digest_mismatch(project, spark, monkeypatch):
    project.write_pages([f"Ada{i} met Bo{i}." for i in range(4)])
    project.write_triples([(f"Ada{i}", "met", f"Bo{i}") for i in range(4)])
    project.run_stage("select_examples")
    # The training machine resolves the encoder's name to a different tokenizer.
    monkeypatch.setattr(
        f"{compute_tokenizer_digest.__module__}.{compute_tokenizer_digest.__name__}",
        lambda _: "other-digest",
    )
    with pytest.raises(FactmillError, match="built with another tokenizer"):
        project.run_stage("train_reader")
