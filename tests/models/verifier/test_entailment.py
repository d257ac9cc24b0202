"""The entailment model against Transformers, and the cache of its results."""

import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from upath import UPath

from factmill.conf.docds_settings import Verifier
from factmill.core.errors import FactmillError
from factmill.models.verifier.cached_scoring import CachedScorer
from factmill.models.verifier.entailment import EntailmentModel
from factmill.models.verifier.int8 import Int8Deberta
from factmill.storage import filesystem

PAIRS = [
    ("Ada Quill set up Marsh Works in 1961.", "Marsh Works was founded by Ada Quill."),
    ("Marsh Works was not founded by Ada Quill.", "Marsh Works was founded by Ada Quill."),
    ("Ivo Pratt sat next to Ada Quill.", "Ivo Pratt is married to Ada Quill."),
]


@pytest.fixture
def accelerator(isolated_accelerator_state):
    return Accelerator(cpu=True)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("auto", 0.5)])
def test_log_odds_match_the_transformers_pipeline(accelerator, precision, tolerance):
    name = Verifier().model
    actual = EntailmentModel(name, accelerator, precision).score_pairs(PAIRS)
    classify = transformers.pipeline("text-classification", name, dtype=torch.float32, device="cpu")
    results = classify([{"text": a, "text_pair": b} for a, b in PAIRS], top_k=None)
    scores = [{row["label"]: row["score"] for row in rows} for rows in results]
    expected = [np.log(row["entailment"] / row["not_entailment"]) for row in scores]
    assert actual == pytest.approx(expected, abs=tolerance)
    assert (actual > 0).tolist() == [True, False, False]


@pytest.mark.parametrize("length", [2, 7, 40])
@torch.no_grad()
def test_int8_relative_attention_matches_beyond_the_position_buckets(length):
    transformers.set_seed(0)
    config = transformers.DebertaV2Config(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        relative_attention=True,
        share_att_key=True,
        position_buckets=8,
        max_position_embeddings=32,
        pos_att_type=["c2p", "p2c"],
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
        initializer_range=0.2,
    )
    model, token_ids = transformers.DebertaV2Model(config).eval(), torch.randint(50, (3, length))
    actual = Int8Deberta(model)(model.embeddings(token_ids))
    assert (actual - model(token_ids)[0][:, :1]).abs().mean() < 0.05


def test_model_without_an_entailment_label_is_refused(accelerator, tiny_encoder):
    with pytest.raises(FactmillError, match=r"verifier\.model: .* has no label `entailment`"):
        EntailmentModel(tiny_encoder["encoder"], accelerator, "fp32").score_pairs(PAIRS)


def test_killed_job_resumes_and_stored_results_are_reused(accelerator, tmp_path):
    pairs, scored = [(f"premise {i}", "hypothesis") for i in range(1500)], []

    def score_pairs(batch, limit=2000):
        if len(scored) >= limit:
            raise KeyboardInterrupt
        scored.extend(batch)
        return np.array([float(premise.split()[1]) for premise, _ in batch])

    units, stored = UPath(tmp_path / "units"), UPath(tmp_path / "stored.parquet")
    with pytest.raises(KeyboardInterrupt):
        CachedScorer(lambda batch: score_pairs(batch, 1), accelerator, units, [])(pairs)
    scorer = CachedScorer(score_pairs, accelerator, units, [])
    assert scorer([*pairs, pairs[7]]).tolist() == [*range(1500), 7]
    assert (scorer.scored_count, sorted(scored)) == (500, sorted(pairs))
    filesystem.write_parquet(scorer.last_results, stored)
    scorer = CachedScorer(score_pairs, accelerator, UPath(tmp_path / "empty"), [stored])
    assert scorer([pairs[3], ("premise 9", "another")]).tolist() == [3, 9]
    assert scorer.scored_count == 1
