"""Encoder compatibility and checkpoint integrity, on tiny encoders with random weights."""

import logging
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from accelerate import Accelerator, DistributedDataParallelKwargs
from page_windows import make_window
from test_reader import ANSWERED_DOCUMENT, make_vocabulary
from upath import UPath

from factmill.conf.docds_settings import Reader as ReaderSettings
from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.models.page_reader.model import PageReader
from factmill.models.reader import checkpoints
from factmill.models.reader.batches import collate_batch
from factmill.models.reader.checkpoints import Checkpoint, CorruptCheckpointError
from factmill.models.reader.compatibility import reload_reader
from factmill.models.reader.encoder_inputs import iterate_batches
from factmill.models.reader.encoders import load_encoder
from factmill.models.reader.model import Reader
from factmill.models.reader.shards import list_shards
from factmill.models.reader.training import Trainer
from factmill.models.reader.training_task import DocumentTrainingTask

pytestmark = pytest.mark.usefixtures("isolated_accelerator_state")

BERT_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
ENCODER_CONFIGS = {
    "bert": BERT_SIZES,
    "nomic_bert": BERT_SIZES,  # Its checkpoint has a fused QKV weight.
    "longformer": BERT_SIZES | {"attention_window": 8},  # Its global attention is unused.
    "xlnet": {"d_model": 16, "d_inner": 16, "n_layer": 1, "n_head": 2},  # It subtracts the mask.
}
SHORT_DOCUMENT = ANSWERED_DOCUMENT | {"n_tokens": 7, "token_ids": bytes(28)}
EXAMPLES = pa.Table.from_pylist(
    [
        document | {"validation": is_validation}
        for is_validation in (False, True)
        for document in (ANSWERED_DOCUMENT, SHORT_DOCUMENT)
    ],
    schemas.EXAMPLES,
)


@pytest.fixture
def directory(tmp_path):
    return UPath(tmp_path)


def make_reader(model_type, directory):
    torch.manual_seed(0)
    options = ENCODER_CONFIGS[model_type]
    config = transformers.AutoConfig.for_model(model_type, vocab_size=1100, **options)
    transformers.AutoModel.from_config(config).save_pretrained(str(directory / "encoder"))
    return Reader(load_encoder(str(directory / "encoder"), dropout=0.0), make_vocabulary())


def make_trainer(reader, directory, document_counts=None):
    pq.write_table(EXAMPLES, str(directory / "examples.parquet"))
    settings = ReaderSettings(encoder="tiny-encoder", epochs=2, checkpoint_seconds=0)
    shards = list_shards([directory / "examples.parquet"])
    accelerator = Accelerator(cpu=True)
    task = DocumentTrainingTask(reader, accelerator, settings, shards, document_counts or {})
    return Trainer(task, accelerator, settings, shards, 0)


def make_batch():
    [inputs] = iterate_batches(EXAMPLES, make_vocabulary(), 1000)
    return collate_batch(inputs, make_vocabulary())


@pytest.mark.parametrize("model_type", ENCODER_CONFIGS)
def test_encoder_trains_saves_loads_and_scores(model_type, directory):
    reader, batch = make_reader(model_type, directory), make_batch()
    untrained_scores = reader.eval()(batch)
    make_trainer(reader, directory).run_training(directory / "checkpoint.safetensors")
    reader.save_model(directory)
    scores = Reader.load_model(directory).eval()(batch)
    torch.testing.assert_close(scores, reader.eval()(batch))
    assert not torch.equal(scores, untrained_scores)


@pytest.mark.parametrize("model_type", ENCODER_CONFIGS)
def test_page_reader_encodes_a_window_after_saving_and_loading(model_type, directory):
    window = make_window("A x B . C x")
    reader = PageReader(make_reader(model_type, directory).encoder, window.vocabulary)
    loaded = reload_reader(reader, lambda reader: reader.encode_windows([window])[0].float())
    assert loaded.encode_windows([window])[0].shape == (7, 16)


def test_threshold_is_chosen_on_discounted_scores(directory):
    reader, thresholds = make_reader("bert", directory), []
    for document_count in (1, 16):
        task = make_trainer(reader, directory, {ANSWERED_DOCUMENT["head"]: document_count}).task
        thresholds.append(task.compute_validation_curve().thresholds)
    plain_odds, discounted_odds = (values / (1 - values) for values in thresholds)
    assert discounted_odds == pytest.approx(plain_odds / 16**0.75)


def test_trainer_configures_ddp_for_unused_parameters(directory):
    def train_two_steps(ddp_options):
        reader = make_reader("longformer", directory)
        model = torch.nn.parallel.DistributedDataParallel(reader, **ddp_options.to_kwargs())
        for _ in range(2):
            model(make_batch()).sum().backward()

    trainer = make_trainer(make_reader("longformer", directory), directory)
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        train_two_steps(trainer.accelerator.ddp_handler)
        with pytest.raises(RuntimeError, match="Expected to have finished reduction"):
            train_two_steps(DistributedDataParallelKwargs())
    finally:
        torch.distributed.destroy_process_group()


def test_trainer_rejects_an_encoder_that_raises(directory, monkeypatch):
    reader = make_reader("bert", directory)
    monkeypatch.setattr(type(reader.encoder), "forward", lambda self, input_ids: None)
    with pytest.raises(FactmillError, match=r"tiny-encoder is not supported.*inputs_embeds"):
        make_trainer(reader, directory)


def test_trainer_rejects_an_encoder_whose_scores_change_when_loaded(directory):
    reader = make_reader("bert", directory)
    reader.encoder.embeddings.position_ids += 1  # This buffer is not saved.
    with pytest.raises(FactmillError, match="scores differ"):
        make_trainer(reader, directory)


def make_checkpoint(path):
    model = torch.nn.Linear(3, 2)
    return Checkpoint(path, model, torch.optim.AdamW(model.parameters()))


def test_restore_rejects_flipped_bits_truncation_and_a_missing_checksum(directory):
    path = directory / "checkpoint.safetensors"
    assert not make_checkpoint(path).restore_state()
    make_checkpoint(path).save_state_if_due(0)
    assert make_checkpoint(path).restore_state()
    content, generator = path.read_bytes(), random.Random(0)
    # The lengths include that of the payload without its checksum.
    corrupt_contents = [content[:length] for length in range(len(content))]
    for index in range(len(content)):
        flipped = bytearray(content)
        flipped[index] ^= 1 << generator.randrange(8)
        corrupt_contents.append(flipped)
    checkpoint = make_checkpoint(path)
    for corrupt_content in corrupt_contents:
        path.write_bytes(corrupt_content)
        with pytest.raises(CorruptCheckpointError, match=path.name):
            checkpoint.restore_state()


@pytest.mark.parametrize("other_result", [(b"digest", False), (b"digest", True), (None, True)])
def test_restore_rejects_a_checkpoint_that_another_process_did_not_verify(
    directory, monkeypatch, other_result
):
    checkpoint = make_checkpoint(directory / "checkpoint.safetensors")
    checkpoint.save_state_if_due(0)
    monkeypatch.setattr(checkpoints, "gather_object", lambda results: [*results, other_result])
    with pytest.raises(CorruptCheckpointError):
        checkpoint.restore_state()


def test_training_restarts_after_a_corrupt_checkpoint(directory, caplog):
    path = directory / "checkpoint.safetensors"
    expected_reader = make_reader("bert", directory)
    make_trainer(expected_reader, directory).run_training(path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    caplog.clear()
    caplog.set_level(logging.INFO, "factmill")

    reader = make_reader("bert", directory / "restarted")
    make_trainer(reader, directory).run_training(path)
    log_output = caplog.text
    assert f"{path} failed SHA-256 verification; restarting training" in log_output
    assert "epoch 1/2" in log_output
    torch.testing.assert_close(reader.state_dict(), expected_reader.state_dict(), atol=0, rtol=0)
