"""From a torch function to an ONNX graph, with loops over sweeps kept as loops."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

OPSET = 17
Cell = Callable[..., tuple[Tensor, ...]]
"""Takes the parts of a state, then one row of each sequence, and gives the next state."""

_bodies: ContextVar[list[tuple[Cell, list[Tensor]]]] = ContextVar("bodies")


def scan(cell: Cell, state: Sequence[Tensor], sequences: Sequence[Tensor]) -> Tensor:
    """Run `cell` along (steps, batch, ...) sequences. Gives each step's first part of the state."""
    if torch.onnx.is_in_onnx_export():
        stacked: Tensor = _Scan.apply(cell, len(state), *state, *sequences)  # type: ignore[no-untyped-call]
        return stacked
    firsts = []
    for rows in zip(*(sequence.unbind() for sequence in sequences), strict=True):
        state = cell(*state, *rows)
        firsts.append(state[0])
    return torch.stack(firsts)


class _Scan(torch.autograd.Function):
    """Leaves a node without a body in the trace, which would otherwise fix the number of steps."""

    @staticmethod
    def forward(_: Any, cell: Cell, parts: int, *tensors: Tensor) -> Tensor:
        example = [*tensors[:parts], *(sequence[0] for sequence in tensors[parts:])]
        _bodies.get().append((cell, example))
        return tensors[0] + tensors[-1].sum(-1, keepdim=True)  # only its shape matters

    @staticmethod
    def symbolic(graph: Any, _: Cell, parts: int, *values: Any) -> Any:
        outputs = graph.op(
            "beamtrack::Scan", *values, num_scan_inputs_i=len(values) - parts, outputs=parts + 1
        )
        size = values[0].type().varyingSizes()[-1]
        return outputs[-1].setType(values[0].type().with_sizes([None, None, size]))


class _Function(nn.Module):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__()
        self.forward = function


def export(
    function: Callable[..., object], example: Mapping[str, Tensor], **axes: int
) -> NDArray[np.uint8]:
    """The graph of a function whose weights need no gradients.

    The first axis of each input may vary, or as many leading axes as `axes` gives for it.
    """
    bodies: list[tuple[Cell, list[Tensor]]] = []
    _bodies.set(bodies)
    model = _trace(function, example, axes)
    loops = [node for node in model.graph.node if node.op_type == "Scan"]
    for number, (node, (cell, tensors)) in enumerate(zip(loops, bodies, strict=True)):
        inputs = {f"input{place}": tensor for place, tensor in enumerate(tensors)}
        body = onnx.compose.add_prefix_graph(_trace(cell, inputs, {}).graph, f"loop{number}/")
        row = onnx.helper.make_tensor_value_info(f"loop{number}/row", onnx.TensorProto.FLOAT, None)
        body.node.append(onnx.helper.make_node("Identity", [body.output[0].name], [row.name]))
        body.output.append(row)
        node.domain = ""
        node.attribute.append(onnx.helper.make_attribute("body", body))
    del model.opset_import[1:]
    return np.frombuffer(model.SerializeToString(), np.uint8)


def _trace(
    function: Callable[..., object], example: Mapping[str, Tensor], axes: Mapping[str, int]
) -> onnx.ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor takes ten times as long.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Function(function),
            tuple(example.values()),
            file,  # type: ignore[arg-type]
            input_names=list(example),
            dynamic_axes={name: list(range(axes.get(name, 1))) for name in example},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
