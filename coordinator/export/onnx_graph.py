"""An ONNX graph under construction."""

from collections.abc import Collection
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
OPSETS = {"": 20, ML: 3}  # 20 is the first that matches text to a pattern


class Graph:
    """Its nodes and constants. Their values get names that are not `taken` by a column."""

    def __init__(self, taken: Collection[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (name for i in count() if (name := f"value_{i}") not in taken)

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float64) -> str:
        name = next(self._names)
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def op(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Adds a node, and gives the name of its result."""
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def as_double(self, value: str) -> str:
        return self.op("Cast", value, to=onnx.TensorProto.DOUBLE)

    def as_column(self, vector: str) -> str:
        return self.op("Unsqueeze", vector, self.integers([1]))

    def zeros(self, rows: str, width: int) -> str:
        """`rows` is the shape of an input."""
        shape = self.op("Concat", rows, self.integers([width]), axis=0)
        return self.op("Expand", self.constant(0), shape)
