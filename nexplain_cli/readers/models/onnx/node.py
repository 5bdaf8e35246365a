"""One node being translated: checked access to its inputs and attributes, and the network that it adds to."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.values import (
    PRESUMED_FIRST,
    BatchAxis,
    Constant,
    Label,
    OnnxValue,
    RowIndex,
    SymbolicTensor,
)
from nexplain_cli.readers.models.weights.arrays import as_weights

# What PyTorch's exporters call the transposed copy that they make of a matrix.
FOLDED = re.compile(r"onnx::\w+|(val|t|numpy_t|permute|transpose)(_\d+)?")
ROW_BY_ROW = "Export a model that treats each row on its own, with the batch as its first axis."
MIXES_ROWS = f"it mixes the rows of a batch. {ROW_BY_ROW}"
BATCH_SIZE = f"it depends on the size of the batch. {ROW_BY_ROW}"
TRAINING = "it was exported in training mode. Call model.eval() and export it again."
MOST_WORK = 2 * limits.WEIGHT_COUNT
REQUIRED: Any = object()


class Parameters:
    """Knows which uses of stored arrays are one trained parameter."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, list[tuple[str, Parameter]]] = {}

    def of(self, name: str, array: Array) -> Parameter:
        return self._find(name, array) or self._remember(name, array)

    def matrix(self, name: str, array: Array) -> tuple[Parameter, str | None]:
        """Returns the parameter for a matrix of (inputs, units), and its weight order if it is stored transposed."""
        if not self._find(name, array) and (transposed := self._find(name, array.T)):
            return transposed, "out-in"
        return self.of(name, array), None

    def _find(self, name: str, array: Array) -> Parameter | None:
        for other, parameter in self._seen.get(_fingerprint(array), ()):
            copied = array.ndim == 2 and (FOLDED.fullmatch(name) or FOLDED.fullmatch(other))
            if (copied or (name and name == other)) and np.array_equal(parameter.array, array):
                return None if _is_untrained(array) else parameter
        return None

    def _remember(self, name: str, array: Array) -> Parameter:
        self._seen.setdefault(_fingerprint(array), []).append((name, parameter := Parameter(array)))
        return parameter


def _fingerprint(array: Array) -> Hashable:
    return array.shape, array.flat[:4].tobytes()


def _is_untrained(array: Array) -> bool:
    """Tells whether it is all one number. Exporters store equal arrays once, and these are equal by chance."""
    return len(values := np.unique(array)) <= 1 and (array.size != 1 or values[0] in (0, 1))


def unsupported(what: str) -> InputError:
    return InputError(f"{what} is not supported. Export the model without it, or only the part before it.")


def malformed(what: str) -> InputError:
    return InputError(f"it is malformed ({what}). Export the model again.")


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Names the node in every error, also in those that NumPy raises when its shapes or numbers contradict."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        cause = error if isinstance(error, InputError) else malformed(" ".join(str(error).split())[:120])
        raise InputError(f"{place}: {cause}") from None


@dataclass
class Context:
    """The state of one translation, which all its nodes share."""

    builder: GraphBuilder
    opset: int
    batches: tuple[int, int]  # the two sizes that shape arithmetic is run for
    fixed_batch: int | None
    names: set[str] = field(default_factory=set)
    assumptions: dict[str, None] = field(default_factory=dict)
    parameters: Parameters = field(default_factory=Parameters)
    producers: dict[OnnxValue, "OnnxNode"] = field(default_factory=dict)  # the node that made each value
    apply: "Callable[[OnnxNode], OnnxValue] | None" = None  # translates a node; set once the walk begins
    misfits: list[int] = field(default_factory=list)  # the sizes that a failed reshape asked for
    work: int = 0

    @property
    def possible_batches(self) -> tuple[int, ...]:
        """Returns those of the two batch sizes that the file accepts."""
        return self.batches[: 1 if self.fixed_batch else 2]

    def spend(self, numbers: int) -> None:
        """Counts numbers against a limit, since a small file could copy one large tensor thousands of times."""
        self.work += numbers
        if self.work > MOST_WORK:
            raise InputError(f"reading the model takes over {MOST_WORK:,} numbers, the limit. Export a smaller one.")


@dataclass(eq=False, repr=False)
class OnnxNode:
    type: str
    place: str
    inputs: list[OnnxValue | None]
    outputs: list[str]
    attributes: dict[str, Any]
    context: Context

    @property
    def builder(self) -> GraphBuilder:
        return self.context.builder

    def input(self, index: int) -> OnnxValue | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def on(self, *inputs: OnnxValue | None) -> "OnnxNode":
        """Returns the node with other inputs, to translate one operator by means of another."""
        return replace(self, inputs=list(inputs))

    def run(self, operator: str, *inputs: Any, **attributes: Any) -> OnnxValue:
        """Translates another standard operator as a step of this one. Numbers, lists and arrays are constants."""
        values = [each if each is None or isinstance(each, OnnxValue) else _constant(each) for each in inputs]
        assert self.context.apply is not None
        return self.context.apply(OnnxNode(operator, self.place, values, [""], attributes, self.context))

    def operand(self, index: int = 0) -> SymbolicTensor:
        """Returns a computed input, wherever its batch axis is."""
        if isinstance(value := self.input(index), RowIndex):
            raise InputError(MIXES_ROWS)
        if not isinstance(tensor := value.tensor if isinstance(value, Label) else value, SymbolicTensor):
            raise unsupported(f"an input {index} that is not computed from the model's input")
        return tensor

    def batch_first(self, index: int = 0) -> SymbolicTensor:
        """Returns a computed input, whose first axis must be the batch alone."""
        tensor = self.operand(index)
        if tensor.batch.own_axis == 0:
            return self.shaped(tensor)
        if tensor.dims[:1] == (1,) and (self.context.fixed_batch == 1 or not tensor.batch.known):
            return self.shaped(SymbolicTensor.from_dims(tensor.ref, tensor.dims, PRESUMED_FIRST))
        raise InputError(f"its input's first axis is not the batch alone. {ROW_BY_ROW}")

    def table(self) -> SymbolicTensor:
        """Returns the first input, which must have the shape (rows, columns)."""
        if len((tensor := self.batch_first()).shape) != 1:
            raise malformed("its input is not a table")
        return tensor

    def shapes(self, index: int) -> list[Shape]:
        """Returns ONNX's shape of any input, for each of the two batch sizes."""
        if isinstance(value := self.input(index), Constant):
            return [value.array.shape, value.second.shape]
        tensor = value.tensor if isinstance(value, RowIndex) and value.stride else self.operand(index)
        return [tensor.dims_for(rows) for rows in self.context.batches]

    def constant(self, index: int, any_batch: bool = False) -> Constant:
        if not isinstance(value := self.input(index), Constant):
            raise unsupported(f"an input {index} that is not a constant")
        if value.other is not None and not any_batch:
            raise InputError(BATCH_SIZE)
        return value

    def weights(self, index: int) -> Array:
        constant = self.constant(index)
        self.context.spend(constant.array.size)
        return as_weights(constant.array, constant.name or f"input {index}")

    def trained(self, index: int, neutral: float = 0) -> Array | None:
        """Returns optional weights. It is None for the zeros or ones that stand for a parameter that a module lacks."""
        if self.input(index) is None:
            return None
        weights = self.weights(index)
        return None if not self.constant(index).module and (weights == neutral).all() else weights

    def parameter(self, index: int, array: Array | None) -> Parameter | None:
        """Returns the parameter for an array that was read from this input. Uses of one stored array are tied."""
        return None if array is None else self.context.parameters.of(self.constant(index, any_batch=True).name, array)

    def scalar(self, index: int, default: float) -> float:
        if self.input(index) is None:
            return default
        if (number := self.constant(index).scalar) is None:
            raise unsupported(f"an input {index} that is not a single number")
        return number

    def _attribute(self, key: str, kind: Any, default: Any, many: bool = False) -> Any:
        if key not in self.attributes:
            if default is REQUIRED:
                raise malformed(f"'{key}' is missing")
            return default
        value = self.attributes[key]
        if isinstance(value, list) != many or not all(isinstance(item, kind) for item in (value if many else [value])):
            raise malformed(f"'{key}' has the wrong type")
        return value

    def integer(self, key: str, default: int = REQUIRED) -> int:
        return self._attribute(key, int, default)

    def axis(self, rank: int, default: int = REQUIRED) -> int:
        """Returns the attribute `axis`, counted from the front."""
        return positive_axis(self.integer("axis", default), rank)

    def real(self, key: str, default: float) -> float:
        return float(str(np.float32(self._attribute(key, float, default))))

    def reals(self, key: str, default: Sequence[float] = REQUIRED) -> Array:
        return as_weights(self._attribute(key, float, default, many=True), key)

    def text(self, key: str) -> str:
        return self._attribute(key, str, REQUIRED)

    def texts(self, key: str) -> list[str]:
        return self._attribute(key, str, [], many=True)

    def choice(self, key: str, *supported: str) -> str:
        """Returns a text attribute, which must be among those supported. The first is its default."""
        if (value := self._attribute(key, str, supported[0])) not in supported:
            raise unsupported(f"{key}={value[:60]}")
        return value

    def integers(self, key: str, default: Sequence[int] = REQUIRED, index: int | None = None) -> list[int]:
        """Returns a list from an attribute, or from the input that took its place in later opsets."""
        if index is None or self.input(index) is None:
            return list(self._attribute(key, int, default, many=True))
        return integer_list(self.constant(index).array)

    def add(self, layer_type: str, inputs: Sequence[SymbolicTensor], name: str = "", **options: Any) -> SymbolicTensor:
        """Adds a layer, whose result has the batch axis of its first input."""
        refs = {tensor: self.shaped(tensor).ref for tensor in dict.fromkeys(inputs)}
        ref = self.builder.add(layer_type, [refs[tensor] for tensor in inputs], name, **options)
        shape = self.builder.shape_of(ref)
        # The engine gives a single number per row the shape (1,), where ONNX has no axis.
        return SymbolicTensor(ref, () if shape == (1,) and not inputs[0].shape else shape, inputs[0].batch)

    def result(self, ref: Ref) -> SymbolicTensor:
        """Returns a value of the builder as a tensor that has the batch first."""
        return SymbolicTensor(ref, self.builder.shape_of(ref))

    def concatenate(self, tensors: Sequence[SymbolicTensor], axis: int) -> SymbolicTensor:
        return tensors[0] if len(tensors) == 1 else self.add("concatenate", tensors, axis=axis)

    def stored(self, array: Array, batch: BatchAxis) -> SymbolicTensor:
        """Adds a constant layer, which gives the same values for every row."""
        return SymbolicTensor(self.builder.constant(np.atleast_1d(array)), array.shape, batch)

    def activate(self, activation: str, tensor: SymbolicTensor) -> SymbolicTensor:
        return SymbolicTensor(self.builder.activate(activation, tensor.ref), tensor.shape, tensor.batch)

    def reshape(self, tensor: SymbolicTensor, shape: Sequence[int]) -> SymbolicTensor:
        return SymbolicTensor(self.builder.reshaped(tensor.ref, tuple(shape) or (1,)), tuple(shape), tensor.batch)

    def shaped(self, tensor: SymbolicTensor) -> SymbolicTensor:
        """Returns the tensor as a layer of its own shape, by adding any reshape that was put off."""
        fits = self.builder.shape_of(tensor.ref) == (tensor.shape or (1,))
        return tensor if fits else replace(self.reshape(tensor, tensor.shape), kind=tensor.kind)

    def layer_name(self, *indices: int) -> str:
        """Returns the name of these inputs' module, or "" if it is taken or would be read as a layer's index."""
        modules = [value.module for value in map(self.input, indices) if isinstance(value, Constant)]
        name = next(filter(None, modules), "")
        if name.lstrip("+-").isdigit() or name.lower() == "input" or name in self.context.names:
            return ""
        self.context.names.add(name)
        return name


def _constant(numbers: Any) -> Constant:
    return Constant(np.asarray(numbers, np.int64 if isinstance(numbers, list) else None))


def integer_list(array: Array) -> list[int]:
    if array.dtype.kind not in "iu" or array.ndim > 1 or array.size > 100_000:
        raise malformed("a list of whole numbers is expected")
    return array.ravel().tolist()


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise malformed(f"there is no axis {axis}")
    return axis % rank


def row_axis(axis: int, shape: Shape) -> int:
    """Returns an ONNX axis as the engine counts it, for a tensor that has the batch first."""
    if not (axis := positive_axis(axis, len(shape) + 1)):
        raise InputError(MIXES_ROWS)
    return axis - 1
