"""DeBERTa's layers as an int8 graph, for B sequences of L tokens and H attention heads.

Transformers projects all relative position embeddings in each forward pass, which costs more than
a short sequence does. Here they are projected once, and only 2L of them are used.
"""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from factmill.models.int8_graph import GraphBuilder


def is_deberta_v3(config: Any) -> bool:
    """Return whether `config` has the architecture that `Int8Deberta` implements."""
    return (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and getattr(config, "position_buckets", 0) > 0
        and not getattr(config, "conv_kernel_size", 0)
        and set(config.pos_att_type) == {"c2p", "p2c"}
        and config.hidden_act == "gelu"
    )


class Int8Deberta:
    @torch.no_grad()
    def __init__(self, deberta: Any) -> None:
        graph, hidden, norm = GraphBuilder(), "embeddings", deberta.embeddings.LayerNorm
        self._bucket_count = deberta.encoder.position_buckets
        self._max_distance = deberta.encoder.max_relative_positions
        for layer in deberta.encoder.layer:
            attention = layer.attention.self
            projections = attention.query_proj, attention.key_proj, attention.value_proj
            query, key, value = graph.add_linear_layers(hidden, *projections, input_norm=norm)
            scale = (3 * attention.attention_head_size) ** -0.5
            positions = deberta.encoder.get_rel_embedding()
            bias = _add_position_bias(graph, query, key, attention, positions, scale)
            if layer is deberta.encoder.layer[-1]:  # The classifier reads only the first token.
                hidden, query = (_add_slice(graph, name, [0], [1], 1) for name in (hidden, query))
                bias = _add_slice(graph, bias, [0], [1], 2)
            context = graph.add_attention(
                query,
                key,
                value,
                "",
                "",
                bias,
                num_heads=attention.num_attention_heads,
                scale=scale,
            )
            hidden, norm = graph.add_layer_output(context, hidden, layer), layer.output.LayerNorm
        integer_inputs = "descending", "ascending", "start", "end", "shape", "length"
        inputs = dict.fromkeys(integer_inputs, TensorProto.INT64)
        self._session = graph.create_session({"embeddings": TensorProto.FLOAT, **inputs}, hidden)

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Return the first token's last hidden state. `embeddings` must have no padding."""
        length = embeddings.shape[1]
        distances = torch.arange(1 - length, length + 1)
        buckets = make_log_bucket_position(distances, self._bucket_count, self._max_distance).long()
        ascending, descending = (
            (self._bucket_count + sign * buckets).clamp(0, 2 * self._bucket_count - 1).numpy()
            for sign in (1, -1)
        )
        inputs = {
            "embeddings": embeddings.numpy(),
            "ascending": ascending,
            "descending": descending,
            "start": np.array([length - 1]),
            "end": np.array([length - 1 + length * (2 * length - 1)]),
            "shape": np.array([0, 0, length, 2 * length - 1]),
            "length": np.array([length]),
        }
        return torch.from_numpy(self._session.run(None, inputs)[0])


def _add_slice(graph: GraphBuilder, value: str, start: Any, end: Any, axis: int) -> str:
    return graph.add_node("Slice", value, start, end, [axis])


def _add_position_bias(
    graph: GraphBuilder, query: str, key: str, attention: Any, positions: Tensor, scale: float
) -> str:
    """Add the [B, H, L, L] sum of the content-to-position and position-to-content scores."""
    head_count = attention.num_attention_heads

    def add_scores(content: str, projection: Any, indices: str) -> str:
        table = (scale * projection(positions)).view(len(positions), head_count, -1).transpose(0, 1)
        used = graph.add_node("Gather", table.contiguous(), indices, axis=1)
        heads = graph.add_node("Reshape", content, [0, 0, head_count, -1])
        heads = graph.add_node("Transpose", heads, perm=[0, 2, 1, 3])
        scores = graph.add_node("MatMul", heads, graph.add_node("Transpose", used, perm=[0, 2, 1]))
        # Row i needs columns L - 1 - i onward. Rows that are one shorter give that shift.
        flat = _add_slice(graph, graph.add_node("Reshape", scores, [0, 0, -1]), "start", "end", 2)
        return _add_slice(graph, graph.add_node("Reshape", flat, "shape"), [0], "length", 3)

    key_scores = add_scores(key, attention.query_proj, "ascending")
    return graph.add_node(
        "Add",
        add_scores(query, attention.key_proj, "descending"),
        graph.add_node("Transpose", key_scores, perm=[0, 1, 3, 2]),
    )
