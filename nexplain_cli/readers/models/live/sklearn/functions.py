"""A FunctionTransformer's function, followed by calling it on a stand-in for an array or a data frame."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.live.sklearn.encoders import with_fills
from nexplain_cli.readers.models.live.sklearn.state import Columns, PipelineState, floats

# NumPy's name: what is added first, the activation, and then a factor and an offset.
CURVES = {
    **{name: (0, name, 1, 0) for name in ("log", "exp", "sin", "cos", "tanh")},
    **dict.fromkeys(("absolute", "fabs"), (0, "abs", 1, 0)),
    "log1p": (1, "log", 1, 0),
    "log2": (0, "log", 1 / np.log(2), 0),
    "log10": (0, "log", 1 / np.log(10), 0),
    "expm1": (0, "exp", 1, -1),
    "sqrt": (0, "power:0.5", 1, 0),
    "square": (0, "power:2", 1, 0),
    "reciprocal": (0, "power:-1", 1, 0),
    "negative": (0, "identity", -1, 0),
}
IN_PLACE = ("add", "subtract", "multiply", "divide", "power")  # `x /= 2` takes what is returned
MERGES = ("add", "multiply", "divide")  # the engine has NumPy's names for them
COPYING_METHODS = ("copy", "to_numpy", "to_frame", "toarray")


def traced(
    state: PipelineState, function: Callable[..., Any] | None, keywords: Any, values: Columns, names: Any
) -> Columns:
    if function is None:
        return values
    try:
        result = function(TracedFrame(state, values, [] if names is None else list(names)), **keywords or {})
        if isinstance(result, TracedFrame):
            return result.cells
    except Exception:  # whatever the user's code makes of the stand-in
        pass
    name = getattr(function, "__name__", type(function).__name__)
    raise InputError(
        f"the function {name} could not be followed. It may choose, add, fill and clip columns, and use NumPy's "
        "arithmetic on them."
    )


class TracedFrame(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, state: PipelineState, cells: Columns, names: list[str]) -> None:
        self._state, self.cells, self._names = state, list(cells), list(names)

    def _of(self, ref: Ref) -> "TracedFrame":
        return TracedFrame(self._state, self._state.as_columns(ref), self._names)

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError

    def __getattr__(self, name: str) -> Any:
        if name in ("values", "loc", "iloc"):
            return self
        if name in COPYING_METHODS:
            return lambda: TracedFrame(self._state, self.cells, self._names)
        if name not in self._names:
            raise AttributeError(name)
        return self[name]

    def _places(self, key: Any) -> list[int]:
        """Returns the places of whole columns, which are chosen by name or by number."""
        has_both_axes = isinstance(key, tuple) and len(key) == 2 and key[0] == slice(None)
        columns = key[1] if has_both_axes else key
        if has_both_axes and np.asarray(columns).dtype.kind != "U":
            return np.atleast_1d(np.arange(len(self.cells))[columns]).tolist()
        return [self._names.index(name) for name in np.atleast_1d(columns)]

    def __getitem__(self, key: Any) -> "TracedFrame":
        places = self._places(key)
        names = [self._names[n] for n in places if self._names]
        return TracedFrame(self._state, [self.cells[n] for n in places], names)

    def __setitem__(self, key: Any, columns: "TracedFrame") -> None:
        if isinstance(key, str) and key not in self._names:
            self._names.append(key)
            self.cells.append(columns.cells[0])
        for place, cell in zip(self._places(key), columns.cells, strict=True):
            self.cells[place] = cell

    def assign(self, **columns: Any) -> "TracedFrame":
        made = self.copy()
        for name, column in columns.items():
            made[name] = column(made) if callable(column) else column
        return made

    def drop(self, labels: Any = None, *, axis: Any = None, columns: Any = None) -> "TracedFrame":
        dropped = self._places(labels if axis in (1, "columns") else columns)
        return self[:, [place for place in range(len(self.cells)) if place not in dropped]]

    def fillna(self, value: Any) -> "TracedFrame":
        if hasattr(value, "items"):  # a dictionary or a series, by column
            fills = {self._names.index(name): fill for name, fill in value.items()}
        else:
            fills = dict.fromkeys(range(len(self.cells)), value)
        return TracedFrame(self._state, with_fills(self._state, self.cells, fills), self._names)

    def astype(self, dtype: Any) -> "TracedFrame":
        if dtype == "category" or np.dtype(dtype).kind in "fOU":
            return self
        if np.dtype(dtype).kind != "i" or np.dtype(dtype).itemsize < 4:  # narrow integers wrap round
            raise TypeError
        source = self._state.as_tensor(self.cells, exactly=True)
        return self._of(self._state.builder.add("logic", [source], function="truncate"))

    def clip(self, min: Any = None, max: Any = None, *, lower: Any = None, upper: Any = None) -> "TracedFrame":
        low = next(float(end) for end in (min, lower, -np.inf) if end is not None)
        high = next(float(end) for end in (max, upper, np.inf) if end is not None)
        return self._activated(f"clip:{low}:{high}")

    def _activated(self, activation: str) -> "TracedFrame":
        return self._of(self._state.builder.activate(activation, self._state.as_tensor(self.cells)))

    def _rescaled(self, factor: Any, offset: Any) -> "TracedFrame":
        is_same = np.all(factor == 1) and np.all(offset == 0)
        return self if is_same else self._of(self._state.rescaled(self._state.as_tensor(self.cells), factor, offset))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.clip:
            return self.clip(*arguments[1:], **{key.removeprefix("a_"): end for key, end in keywords.items()})
        if function in (np.hstack, np.column_stack):
            return TracedFrame(self._state, [cell for part in arguments[0] for cell in part.cells], [])
        return NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords.keys() - ({"out"} if ufunc.__name__ in IN_PLACE else set()):
            return NotImplemented
        if (name := ufunc.__name__) in CURVES:
            shift, activation, factor, offset = CURVES[name]
            return self._rescaled(1, shift)._activated(activation)._rescaled(factor, offset)
        first, second = inputs
        if isinstance(first, TracedFrame) and isinstance(second, TracedFrame):
            sources = [self._state.as_tensor(each.cells) for each in inputs]
            if name == "subtract":
                return self._of(self._state.builder.difference(*sources))
            return self._of(self._state.builder.add(name, sources)) if name in MERGES else NotImplemented
        return self._with_constant(name, floats(second if first is self else first), first is self)

    def _with_constant(self, name: str, other: Any, comes_first: bool) -> "TracedFrame":
        match name, comes_first:
            case "add", _:
                return self._rescaled(1, other)
            case "multiply", _:
                return self._rescaled(other, 0)
            case "subtract", _:
                return self._rescaled(1, -other) if comes_first else self._rescaled(-1, other)
            case "divide", _:
                return self._rescaled(1 / other, 0) if comes_first else self._activated("power:-1")._rescaled(other, 0)
            case "power", True:
                return self._activated(f"power:{other.item()}")
            case "power", False:
                return self._rescaled(np.log(other), 0)._activated("exp")
            case "maximum", _:
                return self.clip(min=other.item())
            case "minimum", _:
                return self.clip(max=other.item())
        raise TypeError
