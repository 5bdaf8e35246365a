"""The file itself: its graph, its tensors and their external data."""

import copy
import math
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, quoted, refusing
from nexplain_cli.readers.models.weights.arrays import check_weight_count

OLDEST_OPSET = 11
AGAIN = "Export the model again."
# These give the fields that hold the usual types, by their codes. The rest are left to onnx's own helpers.
TENSOR_FIELDS = {
    1: ("<f4", "float_data"),
    6: ("<i4", "int32_data"),
    7: ("<i8", "int64_data"),
    11: ("<f8", "double_data"),
}
ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 6: "floats", 7: "ints", 8: "strings"}


def _onnx() -> Any:
    return import_extra("onnx", "onnx")


def _model_message() -> Any:
    """Returns `ModelProto`, from its own file alone if it can. All of onnx may take most of a second to import."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    if package and package.origin and (path := Path(package.origin).with_name("onnx_ml_pb2.py")).is_file():
        return runpy.run_path(str(path))["ModelProto"]
    return _onnx().ModelProto


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._numbers = 0
        self.data_files: dict[Path, None] = {}
        model = self._parse(path)
        self.graph = model.graph
        self.from_sklearn: bool = model.producer_name == "skl2onnx"
        versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
        self.opset: int = max(versions, default=0)
        if len(self.graph.node) > limits.ONNX_NODES:
            raise InputError(f"has over {limits.ONNX_NODES:,} nodes, which is the limit. Export a smaller model.")
        if self.graph.sparse_initializer:
            raise InputError("holds sparse weights, which are not supported. Export it with dense weights.")
        tensors = self.graph.initializer
        check_weight_count(len(tensors), sum(map(_size, tensors)))
        if self.opset < OLDEST_OPSET and not self._needs_no_conversion():
            self.graph, self.opset = self._converted(model), OLDEST_OPSET

    def _parse(self, path: Path) -> Any:
        message = _model_message()
        with path.open("rb") as file:
            if path.stat().st_size > limits.ONNX_BYTES:
                raise InputError("is over 2 GB, which no ONNX file is. Export it with external data.")
            content = file.read(path.stat().st_size)
        try:
            model = message.FromString(content)
        except MemoryError:
            raise
        except Exception:  # which error depends on the build of protobuf
            raise InputError(f"is damaged or not an ONNX file. {AGAIN}") from None
        if not model.graph.node or not model.graph.output or not model.opset_import:
            raise InputError(f"is damaged or not an ONNX file: it has no nodes, outputs or opset. {AGAIN}")
        return model

    def _needs_no_conversion(self) -> bool:
        """Tells whether every operator has been the same since its opset, as skl2onnx declares the oldest it can."""
        standard = {node.op_type for node in self.graph.node if node.domain in ("", "ai.onnx")}
        return not standard or (self.opset >= 7 and standard <= {"Identity", "Cast", "Add", "Sub", "Mul", "Div"})

    def _converted(self, model: Any) -> Any:
        """Returns the graph in a supported opset. The converter needs fixed sizes, so it is lent a batch of 1."""
        declared = {item.name: copy.deepcopy(item) for item in model.graph.input}
        for item in (*model.graph.input, *model.graph.value_info, *model.graph.output):
            for axis in item.type.tensor_type.shape.dim[:1]:
                axis.dim_value = axis.dim_value or 1
        try:
            graph = _onnx().version_converter.convert_version(model, OLDEST_OPSET).graph
        except MemoryError:
            raise
        except Exception as error:  # the converter's C++ raises several types
            cause = " ".join(str(error).rpartition("failed: ")[2].split())[:150]
            raise InputError(
                f"uses opset {self.opset}, which onnx could not raise to {OLDEST_OPSET} ({cause}). "
                "Export it again with opset_version=17 (PyTorch) or target_opset=17 (skl2onnx)."
            ) from None
        for item in graph.input:
            item.CopyFrom(declared.get(item.name, item))
        return graph

    def attribute(self, attribute: Any) -> Any:
        """Returns an attribute's value, with tensors as arrays and text as str."""
        if (field := ATTRIBUTE_FIELDS.get(attribute.type)) is None or attribute.ref_attr_name:
            return _onnx().helper.get_attribute_value(attribute)
        value = getattr(attribute, field)
        if field == "t":
            return self.array(value)
        return list(map(_text, value)) if field in ("floats", "ints", "strings") else _text(value)

    def array(self, tensor: Any) -> Array:
        self._numbers += _size(tensor)
        check_weight_count(1, self._numbers)
        damage = (ValueError, TypeError, KeyError, IndexError, OverflowError)
        misfit = f"tensor {quoted(tensor.name)} does not fit its shape and type. {AGAIN}"
        with refusing(damage, lambda _: misfit):
            if tensor.data_location == tensor.EXTERNAL:
                tensor = type(tensor)(dims=tensor.dims, data_type=tensor.data_type, raw_data=self._external(tensor))
            if tensor.data_type not in TENSOR_FIELDS or tensor.HasField("segment"):
                return _onnx().numpy_helper.to_array(tensor)
            dtype, field = TENSOR_FIELDS[tensor.data_type]
            is_raw = tensor.HasField("raw_data")
            values = np.frombuffer(tensor.raw_data, dtype) if is_raw else np.array(getattr(tensor, field), dtype)
            return values.reshape(tensor.dims)

    def _external(self, tensor: Any) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = Path(entries.get("location", ""))
        place = f"tensor {quoted(tensor.name)} is stored in {quoted(location)}"
        path = self._folder / location
        if location.anchor or ".." in location.parts or not self._is_inside(path):
            raise InputError(f"{place}, outside the model's folder. Export it again with its data file beside it.")
        if not path.is_file():
            raise InputError(f"{place}, which is missing. Copy that file to the model's folder.")
        code = tensor.data_type
        dtype = TENSOR_FIELDS[code][0] if code in TENSOR_FIELDS else _onnx().helper.tensor_dtype_to_np_dtype(code)
        length = _size(tensor) * np.dtype(dtype).itemsize
        offset = int(entries.get("offset", 0))
        if int(entries.get("length", length)) != length or not 0 <= offset <= path.stat().st_size - length:
            raise InputError(f"{place}, which is cut short or belongs to another model. {AGAIN}")
        self.data_files[path] = None
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def _is_inside(self, path: Path) -> bool:
        try:
            return path.resolve().is_relative_to(self._folder.resolve())
        except RuntimeError:  # a loop of links
            return False


def _size(tensor: Any) -> int:
    if len(tensor.dims) > 32 or min(tensor.dims, default=0) < 0:
        raise InputError(f"tensor {quoted(tensor.name)} has an impossible shape. {AGAIN}")
    return math.prod(tensor.dims)


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
