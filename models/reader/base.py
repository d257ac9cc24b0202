"""What every reader has: a pretrained encoder, a vocabulary, and their stored form."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msgspec
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn
from upath import UPath

from factmill.models.reader.attention import configure_attention
from factmill.models.reader.encoders import compile_layers, extract_encoder
from factmill.models.reader.vocabulary import Vocabulary
from factmill.storage import filesystem


class BaseReader(nn.Module):
    """The names of the submodules and parameters are keys in `model.safetensors`."""

    def __init__(self, encoder: Any, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.encoder, self.vocabulary = encoder, vocabulary
        self.int8_layers: Callable[[Tensor, Tensor], Tensor] | None = None

    def move_to_device(self, device: torch.device, use_compile: bool = False) -> Self:
        """Move the reader to `device`, and select the attention implementation for it."""
        configure_attention(self.encoder, device)
        if use_compile:
            compile_layers(self.encoder)
        return self.to(device)

    def cast_to_bf16(self) -> None:
        """Cast the encoder's linear layers for scoring. Autocast would recast them every batch."""
        for module in self.encoder.modules():
            if isinstance(module, nn.Linear):
                module.bfloat16()

    def quantize_to_int8(self) -> None:
        """Run the encoder's layers in int8 from now on. That needs unpadded batches on a CPU."""
        from factmill.models.reader.int8 import Int8Layers

        self.int8_layers = Int8Layers(self.encoder)

    def save_model(self, directory: UPath) -> None:
        """Write the encoder's config, the vocabulary and the weights to `directory`."""
        with filesystem.upload_directory(directory) as local_directory:
            self.encoder.config.to_json_file(local_directory / "config.json")
            (local_directory / "vocabulary.json").write_bytes(msgspec.json.encode(self.vocabulary))
            safetensors.torch.save_model(self, str(local_directory / "model.safetensors"))

    @classmethod
    def load_model(cls, directory: UPath) -> Self:
        """Load the reader that `save_model` wrote to `directory`."""
        with filesystem.download_directory(directory) as local_directory:
            config = transformers.AutoConfig.from_pretrained(
                local_directory, trust_remote_code=False
            )
            model = transformers.AutoModel.from_config(config, dtype=torch.float32)
            reader = cls(extract_encoder(model), load_vocabulary(local_directory))
            safetensors.torch.load_model(reader, local_directory / "model.safetensors")
        return reader


def load_vocabulary(directory: Path | UPath) -> Vocabulary:
    return msgspec.json.decode((directory / "vocabulary.json").read_bytes(), type=Vocabulary)
