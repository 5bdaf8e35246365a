"""An array for each of a model's inputs, as its framework takes them, laid side by side as rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.readers.tables.frames import plain


def side_by_side(data: Any, layout: Features, names: tuple[str, ...]) -> Any:
    """`names` are those of the inputs, if they are known. Data of any other kind is left as it is."""
    by_name = isinstance(data, Mapping) and bool(names) and data.keys() == set(names)
    parts = [data[name] for name in names] if by_name else data
    if not isinstance(parts, list | tuple) or not parts or not all(getattr(each, "shape", ()) for each in parts):
        return data
    width = len(layout.columns)
    if sum(math.prod(each.shape[1:]) for each in parts) != width or len({each.shape[0] for each in parts}) > 1:
        return data
    may_be_rows = all(math.prod(each.shape) == width for each in parts)
    if may_be_rows and not (by_name or (isinstance(data, tuple) and len(parts) == len(names))):
        return data
    arrays = [np.asarray(plain(each)) for each in parts]
    if len(arrays) == len(names) and set(names) == set(layout.columns):
        return {name: each.ravel() for name, each in zip(names, arrays, strict=True)}
    dtype = None if all(each.dtype.kind in "fiub" for each in arrays) else object
    return np.hstack([each.reshape(len(each), math.prod(each.shape[1:])) for each in arrays], dtype=dtype)
