"""Load a pretrained encoder from the Hugging Face Hub or from a local directory."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import transformers
from transformers.modeling_layers import GradientCheckpointingLayer

from factmill.core.errors import FactmillError
from factmill.models.reader.attention import STANDARD_ATTENTION_MODEL_TYPES
from factmill.resources.downloads import fetch_encoder_file, get_first_line


def load_encoder(name: str, dropout: float, depth: float = 1) -> Any:
    """Load the encoder `name` in float32, with every dropout probability set to `dropout`.

    `depth` is the fraction of the layers to keep, if the architecture can omit the last ones.
    """

    def configure_encoder(config: Any) -> None:
        for key, value in config.to_dict().items():
            if "dropout" in key and isinstance(value, float):
                setattr(config, key, dropout)
        if config.model_type in STANDARD_ATTENTION_MODEL_TYPES:
            config.num_hidden_layers = math.ceil(depth * config.num_hidden_layers)

    model = load_pretrained_model(transformers.AutoModel, name, "reader.encoder", configure_encoder)
    # Transformers loads a fused weight, such as nomic_bert's QKV, as views of one storage.
    # safetensors refuses to save a tensor that covers only part of its storage.
    for parameter in model.parameters():
        if parameter.untyped_storage().nbytes() != parameter.nbytes:
            parameter.data = parameter.data.clone()
    return extract_encoder(model)


def load_pretrained_model(
    model_class: Any, name: str, setting: str, configure: Callable[[Any], None] = lambda _: None
) -> Any:
    """Load the model `name`, which is the value of `setting`. `configure` may edit its config."""
    config_directory = fetch_encoder_file(name, "config.json", setting).parent
    try:
        config = transformers.AutoConfig.from_pretrained(config_directory, trust_remote_code=False)
        configure(config)
        load_model = functools.partial(
            model_class.from_pretrained,
            name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
        )
        with suppress(OSError):  # A cached model is loaded without a network request.
            return load_model(local_files_only=True)
        return load_model()
    except (OSError, ValueError, ImportError) as error:
        raise FactmillError(f"{setting}: {name}: {get_first_line(error)}") from None


def extract_encoder(model: Any) -> Any:
    """Return the encoder of `model`, without its decoder and its pooler."""
    encoder = model.get_encoder() if hasattr(model, "decoder") else model
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None
    return encoder


def compile_layers(encoder: Any) -> None:
    """Apply `torch.compile` to each layer, or to `encoder` if its layers cannot be identified.

    The layers reuse one graph, which compiles several times faster than the full encoder's.
    """
    layers = [
        module for module in encoder.modules() if isinstance(module, GradientCheckpointingLayer)
    ]
    for module in layers or [encoder]:
        module.compile(dynamic=True)
