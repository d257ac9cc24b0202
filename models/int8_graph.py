"""Transformer layers quantized to int8, as an ONNX graph that ONNX Runtime executes on a CPU.

The graph is constructed explicitly rather than traced. This avoids the tracing time, and lets the
last layer skip the tokens whose hidden states are not used. Activation scales are per token, so
batching changes no result.
"""

from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper
from torch import nn

from factmill.models.device_transfer import MAX_WORKERS

_INT8_MAX = 127
# Without VNNI, pairs of products are summed in int16, which full-range weights would overflow.
_MAX_QUANTIZED_WEIGHT = _INT8_MAX if torch.cpu.get_capabilities().get("avx512_vnni") else 64
_CONTRIB_DOMAIN = "com.microsoft"
_LAST_AXIS = np.array([-1])


class GraphBuilder:
    """An ONNX graph under construction. Each method adds nodes and returns their output names."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add one node. Each of `inputs` is a value name or a constant array."""
        input_names = [
            value if isinstance(value, str) else self._add_initializer(value) for value in inputs
        ]
        output_name = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def _add_initializer(self, value: Any) -> str:
        name = f"constant{len(self.initializers)}"
        self.initializers.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def add_linear_layers(
        self, hidden: str, *layers: nn.Linear, input_norm: nn.LayerNorm | None = None
    ) -> list[str]:
        """Quantize `hidden` once, and apply each of `layers` to it.

        `input_norm` is the layer norm that produced `hidden`. Its per-feature scales are folded
        into the weights, because a few outlier features would otherwise use the full int8 range.
        """
        feature_scales = torch.ones(1)
        if input_norm:
            feature_scales = (input_norm.weight.abs() + input_norm.bias.abs() / 3).clamp_min(1e-3)
            hidden = self.add_node("Mul", hidden, 1 / feature_scales)
        token_scales = self.add_node("ReduceMax", self.add_node("Abs", hidden), _LAST_AXIS)
        token_scales = self.add_node("Max", token_scales, np.float32(1e-20))
        input_scale, zero_point = np.float32(1 / _INT8_MAX), np.uint8(_INT8_MAX + 1)
        normalized = self.add_node("Mul", hidden, self.add_node("Reciprocal", token_scales))
        quantized_input = self.add_node("QuantizeLinear", normalized, input_scale, zero_point)
        outputs = []
        for layer in layers:
            weight = (layer.weight * feature_scales).T
            weight_scales = weight.abs().amax(dim=0).clamp_min(1e-20) / _MAX_QUANTIZED_WEIGHT
            quantized_weight = (weight / weight_scales).round().to(torch.int8)
            product = self.add_node(
                "MatMulIntegerToFloat",
                quantized_input,
                quantized_weight,
                input_scale,
                weight_scales,
                zero_point,
                domain=_CONTRIB_DOMAIN,
            )
            rescaled = self.add_node("Mul", product, token_scales)
            outputs.append(self.add_node("Add", rescaled, layer.bias.detach()))
        return outputs

    def add_output_block(self, hidden: str, residual: str, block: Any) -> str:
        """Add the dense layer, the residual connection and the layer norm of `block`."""
        norm = block.LayerNorm
        [projected] = self.add_linear_layers(hidden, block.dense)
        summed = self.add_node("Add", projected, residual)
        # ONNX Runtime's layer norm operator takes four times as long as these elementary nodes.
        centered = self.add_node("Sub", summed, self.add_node("ReduceMean", summed, _LAST_AXIS))
        variance = self.add_node("ReduceMean", self.add_node("Mul", centered, centered), _LAST_AXIS)
        deviation = self.add_node("Sqrt", self.add_node("Add", variance, np.float32(norm.eps)))
        normalized = self.add_node("Mul", centered, self.add_node("Reciprocal", deviation))
        scaled = self.add_node("Mul", normalized, norm.weight.detach())
        return self.add_node("Add", scaled, norm.bias.detach())

    def add_attention(self, *inputs: str, **attributes: Any) -> str:
        return self.add_node("MultiHeadAttention", *inputs, domain=_CONTRIB_DOMAIN, **attributes)

    def add_layer_output(self, context: str, residual: str, layer: Any) -> str:
        """Add the part of `layer` that follows its attention, whose output is `context`."""
        hidden = self.add_output_block(context, residual, layer.attention.output)
        [intermediate] = self.add_linear_layers(
            hidden, layer.intermediate.dense, input_norm=layer.attention.output.LayerNorm
        )
        return self.add_output_block(self.add_node("Gelu", intermediate), hidden, layer.output)

    def create_session(self, inputs: dict[str, Any], output: str) -> onnxruntime.InferenceSession:
        """Return a session of the graph. `inputs` maps each input's name to its ONNX type."""
        graph = helper.make_graph(
            self.nodes,
            "layers",
            [helper.make_tensor_value_info(name, dtype, None) for name, dtype in inputs.items()],
            [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)],
            self.initializers,
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        options = onnxruntime.SessionOptions()
        # Worker threads run the graph concurrently, and all use this one intra-op thread pool.
        options.intra_op_num_threads = 1 + max(0, torch.get_num_threads() - MAX_WORKERS)
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
