"""One use of a Keras layer: its options, weights and inputs, and the graph that it adds to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.keras.config import Entry
from nexplain_cli.readers.models.keras.weights import Weights


class Names:
    """Hands out layers' names, changing only those that are taken or that `--layer` would misread."""

    def __init__(self) -> None:
        self._uses = {"input": 1}

    def claim(self, wanted: str) -> str:
        name = wanted = f"layer_{wanted}" if wanted.lstrip("+-").isdigit() else wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}.{self._uses[wanted]}"
        self._uses[name] = 1
        return name


@dataclass(frozen=True)
class Call:
    graph: GraphBuilder
    names: Names
    store: Weights
    trail: tuple[Entry, ...]  # the nested models around the layer, then the layer
    arguments: Sequence[int | Array]  # values of the graph, and an operator's constants
    data_formats: set[str]  # of the whole model
    assumptions: list[str]

    @property
    def entry(self) -> Entry:
        return self.trail[-1]

    @property
    def config(self) -> dict[str, Any]:
        return self.entry.config

    @property
    def sources(self) -> list[int]:
        values = [argument for argument in self.arguments if isinstance(argument, int)]
        if not values or len(values) != len(self.arguments):
            raise ValueError("its inputs are not all tensors")
        return values

    @property
    def source(self) -> int:
        if len(self.sources) != 1:
            raise ValueError(f"it takes one input, not {len(self.sources)}")
        return self.sources[0]

    @property
    def shape(self) -> Shape:
        return self.graph.shape_of(self.source)

    @property
    def channels(self) -> str:
        return {"channels_last": "last", "channels_first": "first"}[self.config.get("data_format") or "channels_last"]

    def integers(self, key: str, default: Any = None) -> list[int]:
        """An option's whole numbers, as a flat list."""
        value = default if self.config.get(key) is None else self.config[key]
        items = value if isinstance(value, list) else [value]
        numbers = [number for item in items for number in (item if isinstance(item, list) else [item])]
        if not all(type(number) is int for number in numbers):
            raise ValueError(f"its {key} is not made of whole numbers")
        return numbers

    def axes(self, rank: int) -> list[int]:
        """The `axis` option, counted from the first axis after the batch."""
        axes = [axis + rank if axis < 0 else axis - 1 for axis in self.integers("axis", -1)]
        if not all(0 <= axis < rank for axis in axes):
            raise InputError("its axis is not one of a row's own. Rows are explained one by one, so choose another.")
        return sorted(axes)

    def weights(self, **present: object) -> dict[str, Array]:
        """The keywords are the layer's possible weights, in Keras's order."""
        return self.store.read(self.trail, [role for role, is_there in present.items() if is_there])

    def add(self, layer_type: str, inputs: Sequence[int], part: str = "", **options: Any) -> int:
        """Where one Keras layer takes several steps, all but the last are named as its parts."""
        name = f"{self.entry.name}.{part}" if part else self.entry.name
        return self.graph.add(layer_type, inputs, self.names.claim(name), **options)
