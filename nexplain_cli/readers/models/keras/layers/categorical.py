"""Keras's layers for categories: embeddings, look-ups, encodings and bins."""

from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.keras.call import Call, KerasTensor
from nexplain_cli.readers.models.keras.layers import masking
from nexplain_cli.readers.models.keras.refusals import unsupported
from nexplain_cli.readers.models.weights.arrays import as_weights


def embedding(call: Call) -> KerasTensor:
    table = call.weights(table=True)["table"]
    mask = masking.differs(call, call.source, 0) if call.config.get("mask_zero") and call.dims(call.value) else None
    vectors = call.add("embedding", [_whole(call)], weights=table)
    return KerasTensor(call.reshaped(vectors, (*call.dims(call.value), table.shape[-1])), mask)


def category_encoding(call: Call) -> KerasTensor:
    return _encoded(call, _whole(call), call.integers("num_tokens")[0])


def discretization(call: Call) -> KerasTensor:
    saved = call.config["bin_boundaries"]
    edges = as_weights(_adapted_edges(call) if saved is None else saved, "bins").astype(np.float32).astype(np.float64)
    rounded = call.logic("float32", [call.source], "rounded")
    return _encoded(call, call.add("bins", [rounded], edges=edges), len(edges) + 1)


def _adapted_edges(call: Call) -> Array:
    """Returns the quantiles of the summary that Keras 2 keeps of the data, as values and their weights."""
    if not call.state.is_keras_2:
        raise InputError("it has no bins. Call its adapt method, then save the model again.")
    values, weights = call.weights(summary=True)["summary"].astype(np.float32)
    share = 1 / call.config["num_bins"]
    if len(values) * share >= 1:
        running = weights.cumsum()
        values = np.interp(np.arange(0, 1, share) + share, running / running[-1], values)
    return values[:-1]


def string_lookup(call: Call) -> KerasTensor:
    if (text := call.value.text) is None:
        raise unsupported("StringLookup on anything but a string input")
    indices, first_other, depth = _vocabulary(call, str)
    # With several slots for other text, TensorFlow's hash of it would choose one.
    has_slot = call.config["num_oov_indices"] == 1
    if has_slot:
        indices.setdefault(str(call.config["oov_token"]), first_other)
    places = [text.places.setdefault(level, len(text.places)) for level in indices]
    text.unseen.append(text.places[str(call.config["oov_token"])] if has_slot else None)
    found = _look_up(call, call.source, places, list(indices.values()), first_other if has_slot else None)
    return _encoded(call, found, depth, drops=True)


def integer_lookup(call: Call) -> KerasTensor:
    indices, first_other, depth = _vocabulary(call, int)
    (slots,), whole, keys = call.integers("num_oov_indices"), _whole(call), list(indices)
    if slots < 2 or call.config.get("oov_method") == "farmhash":
        found = _look_up(call, whole, keys, list(indices.values()), first_other if slots == 1 else None)
        return _encoded(call, found, depth, drops=True)
    slot = call.logic("remainder", [whole, call.constant(slots, len(call.shape))], "slot")
    choices = [
        _look_up(call, whole, keys, [1] * len(keys), 0),
        _look_up(call, whole, keys, list(indices.values()), 0),
        call.rescaled(slot, offset=first_other),
    ]
    return _encoded(call, call.add("where", choices), depth, drops=True)


def _whole(call: Call) -> int:
    """Truncates the input, as Keras does. A declared integer is left alone, so that 1.5 there is refused."""
    return call.source if call.source in call.state.integers else call.logic("truncate", [call.source], "whole")


def _vocabulary(call: Call, kind: type) -> tuple[dict[Any, int], int, int]:
    """Returns each token's index, the first index for other tokens, and the width of an encoding."""
    listed, mask_token = call.config.get("vocabulary"), call.config.get("mask_token")
    if isinstance(listed, str):
        raise InputError("its vocabulary is in another file, which is never read. Give the layer a list instead.")
    tokens = list(map(kind, call.state.weights.vocabulary(call.trail) if listed is None else listed))
    (slots,) = call.integers("num_oov_indices")
    first_other = int(mask_token is not None and call.config["output_mode"] == "int")
    special = [mask_token] * first_other + [call.config["oov_token"]] * slots
    if tokens[: len(special)] == special:
        tokens = tokens[len(special) :]
    indices = {token: index for index, token in enumerate(tokens, len(special))}
    depth = call.config["max_tokens"] if call.config.get("pad_to_max_tokens") else len(special) + len(tokens)
    if mask_token is not None:
        indices[mask_token] = 0 if first_other else depth
    return indices, first_other, depth


def _look_up(call: Call, source: int, keys: list[int], values: list[int], default: int | None) -> int:
    return call.add("lookup", [source], keys=np.array(keys, float), values=np.array(values, float), default=default)


def _encoded(call: Call, indices: int, depth: int, drops: bool = False) -> KerasTensor:
    """Encodes indices in the layer's `output_mode`.

    An index out of range has no value, except that the index `depth` gives zeros where the layer `drops` its mask
    token.
    """
    mode, dims = call.config["output_mode"], call.dims(call.value)
    if mode == "int":
        return KerasTensor(indices, is_scalar=not dims)
    if mode != "one_hot" and len(dims) != 1:
        raise unsupported(f"the output mode {str(mode)[:20]} on anything but rows with one axis")
    if mode == "one_hot" or dims == (1,):
        dims = dims[:-1] if dims[-1:] == (1,) else dims
    places = call.constant(-np.arange(depth), len(dims) + 1)
    distances = call.add("add", [call.reshaped(indices, (*dims, 1)), places], "distance")
    keys = np.arange(1.0 - depth, depth + drops)
    hot = call.add("lookup", [distances], "one_hot", keys=keys, values=(keys == 0) * 1.0)
    if mode != "one_hot" and dims:
        reducer = {"multi_hot": "global_max_pool", "binary": "global_max_pool", "count": "sum", "tf_idf": "sum"}[mode]
        hot = call.add(reducer, [hot], "count", axes=[0])
    if mode == "tf_idf":
        hot = call.rescaled(hot, factor=call.state.weights.named(call.trail, "idf_weights"))
    return KerasTensor(hot)
