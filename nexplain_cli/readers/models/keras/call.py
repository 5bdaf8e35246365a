"""One use of a Keras layer: its options, weights and inputs, and the graph that it adds to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.catalogue import trained_options
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.keras.config import LayerConfig
from nexplain_cli.readers.models.keras.refusals import unsupported
from nexplain_cli.readers.models.keras.weights import Weights


class UniqueNames:
    """Hands out layers' names, changing only those that are taken or that would be read as a number."""

    def __init__(self) -> None:
        self._uses = {"input": 1}

    def claim(self, wanted: str) -> str:
        name = wanted = f"layer_{wanted}" if wanted.lstrip("+-").isdigit() else wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}.{self._uses[wanted]}"
        self._uses[name] = 1
        return name


@dataclass
class StringLevels:
    """The levels of a string input, gathered from the look-ups that read it. The graph sees their indices."""

    places: dict[str, int] = field(default_factory=dict)
    unseen: list[int | None] = field(default_factory=list)  # the place that each look-up gives to other text


@dataclass(eq=False)
class KerasTensor:
    """A value of the graph, with what Keras carries beside it."""

    ref: int
    mask: int | None = None  # true where a step counts; it lacks the last axis
    is_scalar: bool = False  # a row has no axes, while the graph gives it one
    text: StringLevels | None = None


@dataclass(frozen=True)
class ImportState:
    """The graph that is being built, and all else that the calls of one model share."""

    graph: GraphBuilder
    weights: Weights
    data_formats: set[str]
    version: tuple[int, ...]  # of the Keras that saved it, since versions treat masks differently
    names: UniqueNames = field(default_factory=UniqueNames)
    assumptions: list[str] = field(default_factory=list)
    integers: set[int] = field(default_factory=set)  # the inputs that are integers or truth values

    @property
    def is_keras_2(self) -> bool:
        return self.version < (3,)


@dataclass(frozen=True)
class Call:
    """One call of a layer, as the function that translates it sees it."""

    state: ImportState
    trail: tuple[LayerConfig, ...]  # the nested models around the layer, then the layer
    arguments: Sequence[Any]  # values, and an operator's constants
    keywords: dict[str, Any]
    wrapped: LayerConfig | None = None  # the layer inside a wrapper, whose options then apply

    @property
    def graph(self) -> GraphBuilder:
        return self.state.graph

    @property
    def layer(self) -> LayerConfig:
        return self.trail[-1]

    @property
    def config(self) -> dict[str, Any]:
        return (self.wrapped or self.layer).config

    @property
    def values(self) -> list[KerasTensor]:
        if not self.arguments or not all(isinstance(argument, KerasTensor) for argument in self.arguments):
            raise ValueError("its inputs are not all tensors")
        return list(self.arguments)

    @property
    def value(self) -> KerasTensor:
        if len(self.values) != 1:
            raise ValueError(f"it takes one input, not {len(self.values)}")
        return self.values[0]

    @property
    def sources(self) -> list[int]:
        return [value.ref for value in self.values]

    @property
    def source(self) -> int:
        return self.value.ref

    @property
    def shape(self) -> Shape:
        return self.shape_of(self.source)

    @property
    def rank(self) -> int:
        """The number of axes of a row of the one input, as Keras counts them."""
        return len(self.dims(self.value))

    def shape_of(self, ref: int) -> Shape:
        return self.graph.shape_of(ref)

    def dims(self, value: KerasTensor) -> Shape:
        """Returns a row's shape as Keras has it, which is () for a scalar."""
        return () if value.is_scalar else self.shape_of(value.ref)

    def mask(self, value: KerasTensor, keyword: str = "mask") -> int | None:
        """Returns the mask that was passed to the layer, or else the one that the tensor carries."""
        given: KerasTensor | None = self.keywords.get(keyword)
        return value.mask if given is None else given.ref

    def refuse_masks(self) -> None:
        if any(value.mask is not None for value in self.values):
            raise unsupported(f"{self.layer.kind} on a masked sequence")

    @property
    def channels(self) -> str:
        return {"channels_last": "last", "channels_first": "first"}[self.config.get("data_format") or "channels_last"]

    def integers(self, key: str, default: Any = None) -> list[int]:
        """Returns an option's whole numbers as a flat list."""
        value = default if self.config.get(key) is None else self.config[key]
        items = value if isinstance(value, list) else [value]
        numbers = [number for item in items for number in (item if isinstance(item, list) else [item])]
        if not all(type(number) is int for number in numbers):
            raise ValueError(f"its {key} is not made of whole numbers")
        return numbers

    def axes(self, rank: int) -> list[int]:
        """Returns the `axis` option, counted from the first axis after the batch."""
        default = 0 if self.layer.is_operator and "axis" in self.config else -1  # to an operator, None is all axes
        return sorted(row_axis(axis, rank) for axis in self.integers("axis", default))

    def weights(self, parts: Sequence[str] = (), /, **present: object) -> dict[str, Array]:
        """Returns the layer's arrays by role.

        The keywords list its possible weights in Keras's order, and say which it has. `parts` are the sublayers that
        hold them.
        """
        parts = parts or ["layer"] * (self.wrapped is not None)
        return self.state.weights.read(self.trail, [role for role, is_there in present.items() if is_there], parts)

    def parameters(self, layer_type: str, part: str, options: dict[str, Any]) -> dict[str, Any]:
        """Returns the options with their trained arrays as parameters, which are the same in every call of a layer."""
        trained = [key for key in trained_options(layer_type) if isinstance(options.get(key), np.ndarray)]
        return options | {
            key: self.graph.parameter((self.state.weights.identity(self.trail), part, key), options[key])
            for key in trained
        }

    def add(self, layer_type: str, inputs: Sequence[int], part: str = "", **options: Any) -> int:
        """Adds a layer of the engine, named as a part of this one. The assembly gives the result the whole name."""
        name = self._name(part or layer_type)
        return self.graph.add(layer_type, inputs, name, **self.parameters(layer_type, part, options))

    def rescaled(self, source: int, part: str = "", **terms: Any) -> int:
        """Returns the source times a `factor`, plus an `offset`. Either may be left out."""
        return self.add("rescale", [source], part, **{key: np.array(terms[key], float, ndmin=1) for key in terms})

    def cropped(self, source: int, spans: Mapping[int, range]) -> int:
        """Returns only these places, by axis."""
        for axis, span in spans.items():
            if not span:
                raise unsupported("an empty slice")
            if span != range(self.shape_of(source)[axis]):
                stop = None if span.stop < 0 else span.stop
                source = self.add("slice", [source], start=span.start, stop=stop, step=span.step, axis=axis)
        return source

    def repeated(self, source: int, shape: Shape) -> int:
        """Returns the source broadcast to this shape."""
        own = (1,) * (len(shape) - len(self.shape_of(source))) + self.shape_of(source)
        source, times = self.reshaped(source, own), np.floor_divide(shape, own).tolist()
        return source if own == shape else self.add("repeat", [source], "broadcast", times=times)

    def logic(self, function: str, inputs: Sequence[int], part: str = "") -> int:
        return self.add("logic", inputs, part or function, function=function)

    def activate(self, activation: str, source: int, part: str = "activation") -> int:
        return self.graph.activate(activation, source, self._name(part))

    def constant(self, values: Any, rank: int) -> int:
        """Adds a constant, with leading axes of size 1 up to this rank."""
        array = np.asarray(values, np.float64)
        return self.add("constant", [], values=array.reshape((1,) * (rank - array.ndim) + array.shape))

    def reshaped(self, source: int, shape: Sequence[int], part: str = "axes") -> int:
        return source if self.shape_of(source) == tuple(shape) else self.add("reshape", [source], part, shape=shape)

    def shaped(self, source: int, dims: Sequence[int]) -> KerasTensor:
        """Returns the layer's result in this shape, which may have no axes."""
        return KerasTensor(self.reshaped(source, dims or (1,)), is_scalar=not dims)

    def _name(self, part: str) -> str:
        return self.state.names.claim(f"{self.layer.name}.{part}")


class Translator(NamedTuple):
    """Says how a class is read. Where `translate` returns a bare ref, `masks` decides on its mask."""

    translate: Callable[[Call], int | KerasTensor | list[KerasTensor]]
    options: str = ""
    masks: tuple[int, ...] = ()  # the major versions of Keras in which it passes its input's mask on
    keywords: str = ""  # those that it may be called with


def row_axis(axis: int, rank: int) -> int:
    """Returns an axis of a row, from Keras's number for it, which counts the batch."""
    if not 0 <= (own := axis + rank if axis < 0 else axis - 1) < rank:
        raise InputError("its axis is not one of a row's own. Rows are explained one by one, so choose another.")
    return own
