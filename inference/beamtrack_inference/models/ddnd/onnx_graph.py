"""An ONNX graph from a model file, which is not trusted."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnxruntime
from google.protobuf.message import Message
from numpy.typing import NDArray

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Singles

WINDOWS_AT_ONCE = 64
"""More would take memory and gain no speed."""


class Graph:
    """Runs on one thread: the graphs are too small to share out."""

    def __init__(self, content: NDArray[Any]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            model = onnx.load_from_string(content.tobytes())
            _check(model)
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except BeamtrackError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no closer common base
            raise BeamtrackError("the model's graph is damaged; copy or train it again") from error

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> list[Singles]:
        outputs: list[Singles] = self._session.run(None, inputs)
        return outputs


def _check(part: Message) -> None:
    """Refuse all that could open a file or run without end, however deeply it is nested."""
    if isinstance(part, onnx.TensorProto):
        if part.external_data or part.data_location != onnx.TensorProto.DEFAULT:
            raise BeamtrackError("the model's graph refers to another file; do not use this model")
        return
    if isinstance(part, onnx.NodeProto) and (part.domain or part.op_type == "Loop"):
        raise BeamtrackError(
            f"the model's graph holds the foreign operator {part.op_type!r}; do not use this model"
        )
    for field, value in part.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _check(child)
