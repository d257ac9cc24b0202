"""BERT's layers as an int8 graph."""

from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor

from factmill.models.int8_graph import GraphBuilder


class Int8Layers:
    @torch.no_grad()
    def __init__(self, bert: Any) -> None:
        graph, hidden, norm = GraphBuilder(), "embeddings", bert.embeddings.LayerNorm
        for layer in bert.encoder.layer:
            attention = layer.attention.self
            query, key, value = graph.add_linear_layers(
                hidden, attention.query, attention.key, attention.value, input_norm=norm
            )
            if layer is bert.encoder.layer[-1]:
                hidden = graph.add_node("GatherND", hidden, "output_indices", batch_dims=1)
                query = graph.add_node("GatherND", query, "output_indices", batch_dims=1)
            context = graph.add_attention(
                query, key, value, num_heads=bert.config.num_attention_heads
            )
            hidden, norm = graph.add_layer_output(context, hidden, layer), layer.output.LayerNorm
        inputs = {"embeddings": TensorProto.FLOAT, "output_indices": TensorProto.INT64}
        self._session = graph.create_session(inputs, hidden)

    def __call__(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        """Return the [B, L, H] hidden states, which are valid only at the [B, K] `positions`.

        `embeddings` is [B, L, H] and must have no padding.
        """
        output_mask = torch.zeros(embeddings.shape[:2], dtype=torch.bool)
        output_mask = output_mask.scatter(1, positions, True)
        output_count = output_mask.sum(dim=1).max()
        output_indices = output_mask.argsort(dim=1, descending=True)[:, :output_count, None]
        inputs = {"embeddings": embeddings.numpy(), "output_indices": output_indices.numpy()}
        [states] = self._session.run(None, inputs)
        return embeddings.scatter(1, output_indices.expand(states.shape), torch.from_numpy(states))
