"""Attention implementations: fused SDPA on a GPU, and blocked matrix multiplication on a CPU."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

# Other model types add bias terms or sliding windows, so they keep their default implementation.
STANDARD_ATTENTION_MODEL_TYPES = {
    "bert",
    "camembert",
    "distilbert",
    "electra",
    "roberta",
    "xlm-roberta",
}
# A block of this many attention scores fits in the cache of one core.
_SCORES_PER_BLOCK = 1 << 20


def _compute_blocked_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Compute scaled dot-product attention on cache-sized blocks of the batch."""
    _, head_count, sequence_length, head_size = query.shape
    block_size = max(1, _SCORES_PER_BLOCK // (head_count * sequence_length * sequence_length))
    scaled_query = query * (scaling or head_size**-0.5)
    blocks = zip(*(tensor.split(block_size) for tensor in (scaled_query, key, value)), strict=True)
    outputs = []
    for block_index, (query_block, key_block, value_block) in enumerate(blocks):
        scores = query_block @ key_block.transpose(2, 3)
        if attention_mask is not None:
            start = block_index * block_size
            scores += attention_mask[start : start + block_size].to(scores.dtype)
        weights = nn.functional.dropout(scores.softmax(dim=3), dropout, module.training)
        outputs.append((weights @ value_block).transpose(1, 2))
    return torch.cat(outputs), None


def _build_boolean_mask(attention_mask: Tensor | None = None, **kwargs: Any) -> Tensor | None:
    """Return a [B, 1, 1, L] mask that is true for the keys to attend to.

    The default mask of Transformers is L times as large, and building it synchronizes with the GPU.
    """
    return None if attention_mask is None else attention_mask[:, None, None, :]


def _build_additive_mask(attention_mask: Tensor | None = None, **kwargs: Any) -> Tensor | None:
    """Return a [B, 1, 1, L] mask that is -inf for padding, or None if there is no padding."""
    if attention_mask is None or attention_mask.all():
        return None
    return torch.where(attention_mask[:, None, None, :], 0.0, -torch.inf)


def cast_attention_mask(encoder: Any, attention_mask: Tensor) -> Tensor:
    """Return the boolean `attention_mask` in the dtype that `encoder` expects."""
    # Tokenizers return int64 masks, and some encoders, such as XLNet, do arithmetic on them.
    has_standard_attention = encoder.config.model_type in STANDARD_ATTENTION_MODEL_TYPES
    return attention_mask if has_standard_attention else attention_mask.long()


def configure_attention(encoder: Any, device: torch.device) -> None:
    """Select the attention implementation for `device`, if `encoder` has standard attention."""
    if encoder.config.model_type in STANDARD_ATTENTION_MODEL_TYPES:
        is_cpu = device.type == "cpu"
        implementation_name = "blocked" if is_cpu else "fused"
        transformers.AttentionInterface.register(
            implementation_name, _compute_blocked_attention if is_cpu else sdpa_attention_forward
        )
        transformers.AttentionMaskInterface.register(
            implementation_name, _build_additive_mask if is_cpu else _build_boolean_mask
        )
        encoder.set_attn_implementation(implementation_name)
