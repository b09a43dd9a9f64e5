"""Running a TFLite image network on LiteRT."""

from collections.abc import Sequence

import flatbuffers
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import ModelT


def prune_outputs(model_content: bytes, output_indices: Sequence[int]) -> bytes:
    """Return the model with only these outputs, and only the operators that they depend on."""
    model = ModelT.InitFromPackedBuf(model_content, 0)
    graph = model.subgraphs[0]
    graph.outputs = [graph.outputs[index] for index in output_indices]
    required_tensors, operators = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if not required_tensors.isdisjoint(operator.outputs):
            required_tensors.update(operator.inputs)
            operators.append(operator)
    graph.operators, model.signatureDefs = operators[::-1], None
    builder = flatbuffers.Builder(len(model_content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class ImageNetwork:
    """A network with one square RGB input of float32, whose values span `value_range`."""

    def __init__(
        self, model_content: bytes, value_range: tuple[float, float], thread_count: int
    ) -> None:
        self._interpreter = Interpreter(model_content=model_content, num_threads=thread_count)
        self._interpreter.allocate_tensors()
        (input_details,) = self._interpreter.get_input_details()
        shape, output_details = input_details["shape"], self._interpreter.get_output_details()
        self.input_size = int(shape[1])
        if shape.tolist() != [1, self.input_size, self.input_size, 3]:
            raise ValueError(f"expected an input of shape (1, size, size, 3), got {shape}")
        self.output_shapes = [tuple(details["shape"][1:].tolist()) for details in output_details]
        self._get_input = self._interpreter.tensor(input_details["index"])
        self._output_indices = [details["index"] for details in output_details]
        self._offset, self._scale = value_range[0], (value_range[1] - value_range[0]) / 255

    def compute_outputs(self, image: np.ndarray) -> list[np.ndarray]:
        """Run on a (input_size, input_size, 3) uint8 image. The outputs have no batch axis."""
        np.multiply(image, np.float32(self._scale), out=self._get_input()[0])
        if self._offset:
            self._get_input()[0] += self._offset
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index)[0] for index in self._output_indices]
