"""`onnx.save` over the last model, with the weights inside the file."""

from pathlib import Path
from typing import Any

import onnx
from numpy.random import default_rng
from onnx import helper, numpy_helper


def state(version: int) -> dict[str, Any]:
    return {"weight": default_rng(version).standard_normal((48, 48), "float32")}


def save(state: dict[str, Any], dir: Path) -> None:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 48]) for name in "xy")
    weights = [numpy_helper.from_array(array, name) for name, array in state.items()]
    node = helper.make_node("MatMul", ["x", "weight"], ["y"])
    graph = helper.make_graph([node], "linear", [x], [y], weights)
    onnx.save(helper.make_model(graph), dir / "model.onnx")


def load(dir: Path) -> dict[str, Any]:
    weights = onnx.load(dir / "model.onnx").graph.initializer
    return {weight.name: numpy_helper.to_array(weight) for weight in weights}
