"""Keras's recurrent layers, TimeDistributed, and attention."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers.attention import BARRED
from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call, KerasTensor
from nexplain_cli.readers.models.keras.config import leaves
from nexplain_cli.readers.models.keras.layers import masking, weighted
from nexplain_cli.readers.models.keras.layers.activations import function
from nexplain_cli.readers.models.keras.refusals import unsupported

AT_ONCE = ("Dense", "Activation", "Dropout")  # under TimeDistributed; any other layer is called for each step
TYPES = {"LSTM": ("lstm", "ifgo"), "GRU": ("gru", "zrn"), "SimpleRNN": ("rnn", None)}
ROLES = ("weights", "recurrent", "bias")
PROJECTIONS = ("query", "key", "value", "output")
MASK_SHAPES = {"query": (1, -1, 1), "key": (1, 1, -1), "value": (1, 1, -1)}


def one_way(call: Call) -> list[KerasTensor]:
    arrays = call.weights(("cell",), weights=True, recurrent=True, bias=call.config.get("use_bias", True))
    output, *states = _run(call, arrays, _initial_state(call), "", is_flipped=bool(call.config.get("go_backwards")))
    return [KerasTensor(output, _output_mask(call)), *map(KerasTensor, states)]


def bidirectional(call: Call) -> list[KerasTensor]:
    forward, *given = call.layer.layers
    if forward.kind not in TYPES:
        raise unsupported(f"Bidirectional around {quoted(forward.kind)}")
    turned = {"go_backwards": not forward.config.get("go_backwards")}
    sides = {"forward": forward, "backward": given[0] if given else replace(forward, config=forward.config | turned)}
    present = {
        f"{side}_{role}": role != "bias" or layer.config.get("use_bias", True)
        for side, layer in sides.items()
        for role in ROLES
    }
    arrays, state = call.weights([f"{side}_layer/cell" for side in sides], **present), _initial_state(call)
    halves, runs = (state[: len(state) // 2], state[len(state) // 2 :]), []
    for (side, layer), half in zip(sides.items(), halves, strict=True):
        own = {key.partition("_")[2]: array for key, array in arrays.items() if key.startswith(side)}
        zeroing = {"zero_output_for_mask": layer.config.get("return_sequences")}
        inner = replace(call, wrapped=replace(layer, config=layer.config | zeroing))
        runs.append(_run(inner, own, half, side, bool(layer.config.get("go_backwards")) != (side == "backward")))
    outputs, mode = [run[0] for run in runs], call.config["merge_mode"]
    if mode is not None:
        layer_type = {"concat": "concatenate", "sum": "add", "ave": "add", "mul": "multiply"}[mode]
        outputs = [call.add(layer_type, outputs, coefficients=np.full(2, 0.5) if mode == "ave" else None)]
    mask = _output_mask(replace(call, wrapped=forward))
    return [*(KerasTensor(output, mask) for output in outputs), *(KerasTensor(end) for run in runs for end in run[1:])]


def _initial_state(call: Call) -> list[int]:
    """Returns the initial state and cell, if any. Keras 2 lists them after the input."""
    return call.sources[1:] or [value.ref for value in leaves(call.keywords.get("initial_state"), KerasTensor)]


def _output_mask(call: Call) -> int | None:
    return masking.past_steps(call) if call.config.get("return_sequences") else None


def _run(call: Call, arrays: dict[str, Array], state: list[int], part: str, is_flipped: bool) -> list[int]:
    """Returns the output, then any states. `is_flipped` reverses the steps, which the engine gives in input order."""
    config, (layer_type, gates) = call.config, TYPES[(call.wrapped or call.layer).kind]
    reset_after = layer_type == "gru" and bool(config.get("reset_after"))
    if reset_after and "bias" in arrays:
        arrays["bias"], arrays["recurrent_bias"] = arrays["bias"]
    given = dict(zip(("state", "cell")[: len(state)], state, strict=True))
    if (mask := call.mask(call.values[0])) is not None:
        given["mask"] = mask
    zeroes, is_sequence = bool(config.get("zero_output_for_mask")), config.get("return_sequences")
    # Past a masked step, the last output need not be the last state.
    is_cut = config.get("return_state") or (not is_sequence and mask is not None and (zeroes or bool(state)))
    result = call.add(
        layer_type,
        [call.sources[0], *given.values()],
        "steps" if is_cut else part,
        given=list(given) or None,
        gates=gates,
        returns="all" if is_cut else "sequence" if is_sequence else "last",
        reverse=bool(config.get("go_backwards")),
        zero_when_masked=zeroes,
        reset_after=reset_after if layer_type == "gru" else None,
        cell_activation=function(call, config["activation"], 1),
        gate_activation=function(call, config["recurrent_activation"], 1) if gates else None,
        **call.parameters(layer_type, part, arrays),
    )
    steps = call.shape_of(call.sources[0])[0]

    def step(place: int, name: str) -> int:
        return call.reshaped(call.cropped(result, {0: range(place, place + 1)}), (-1,), name)

    states = range(steps, call.shape_of(result)[0]) if config.get("return_state") else ()
    ends = [step(place, name) for place, name in zip(states, ("state", "cell"), strict=False)]
    if not is_sequence:
        return [step(0 if config.get("go_backwards") else steps - 1, part) if is_cut else result, *ends]
    return [call.cropped(result, {0: range(steps)[:: -1 if is_flipped else 1]}), *ends]


def time_distributed(call: Call) -> KerasTensor:
    (inner,), result = call.layer.layers, call.source
    if inner.kind == "Dense":
        result = weighted.dense(replace(call, wrapped=inner))
    elif inner.kind == "Activation":
        result = call.activate(function(call, inner.config["activation"], len(call.shape) - 1), result)
    return KerasTensor(result, masking.past_steps(call))


def multi_head(call: Call) -> list[KerasTensor]:
    """Returns the output, and the attention weights if they are asked for. Queries may be grouped."""
    given = dict(zip(("query", "value", "key"), call.values, strict=False))
    given.setdefault("key", given["value"])
    is_over_steps = call.integers("attention_axes", 1) in ([1], [-2])
    if not is_over_steps or any(len(call.dims(value)) != 2 for value in given.values()):
        raise unsupported("attention over anything but one axis of steps")
    has_bias = call.config.get("use_bias", True)
    present = {f"{role}{end}": not end or has_bias for role in PROJECTIONS for end in ("", "_bias")}
    found = call.weights([f"{role}_dense" for role in PROJECTIONS], **present)
    # Keras gives the heads an axis of their own, which the engine's matrices do not have.
    arrays = {role: array.ravel() if "bias" in role else array.reshape(len(array), -1) for role, array in found.items()}
    arrays["output"] = found["output"].reshape(-1, math.prod(outputs := found["output"].shape[2:]))

    masks = {role: call.mask(given[role], f"{role}_mask") for role in MASK_SHAPES}
    allowed = [call.reshaped(mask, MASK_SHAPES[role], "mask") for role, mask in masks.items() if mask is not None]
    if (explicit := call.keywords.get("attention_mask")) is not None:
        allowed.append(_explicit(call, explicit))
    steps, keys = (call.dims(given[role])[0] for role in ("query", "key"))
    inputs = {"context": given["value"].ref, "keys": given["key"].ref}
    if (pair_mask := _pair_mask(call, allowed, (1, steps, keys))) is not None:
        inputs["pair_mask"] = pair_mask
    # Where nothing may be attended to, the fused kernel takes the mean, as older versions do. The other path gives 0.
    returns_weights = call.keywords.get("return_attention_scores")
    is_fused = not (call.config.get("dropout") or returns_weights)
    attend = partial(
        call.add,
        "attention",
        [given["query"].ref, *inputs.values()],
        given=list(inputs),
        heads=found["query"].shape[1],
        key_value_heads=found["key"].shape[1],
        zero_when_masked=not is_fused and call.state.version >= (3, 10),
        **call.parameters("attention", "", arrays),
    )
    weights = [KerasTensor(attend(part="weights", returns="weights"))] if returns_weights else []
    result = call.reshaped(attend(), (steps, *outputs))
    if call.state.version >= (3, 8) and call.layer.kind == "MultiHeadAttention":
        for each in given.values():  # as Keras does, so that their later readers see no mask
            each.mask = None
    return [KerasTensor(result, masks["query"]), *weights]


def _explicit(call: Call, mask: object) -> int:
    """Returns an `attention_mask` with three axes. Keras adds those that it lacks, which may include the batch."""
    if not isinstance(mask, KerasTensor):
        array = np.asarray(mask, np.float64)
        if array.ndim > 2 and len(array) > 1:
            raise unsupported("a constant attention mask for each row of a batch")
        return call.constant(array[0] if array.ndim > 2 else array, 3)
    if len(dims := call.dims(mask)) < 2:
        raise unsupported("an attention mask without an axis for the queries")
    return call.reshaped(mask.ref, (1, *dims)[-3:], "mask")


def _pair_mask(call: Call, masks: list[int], shape: Shape) -> int | None:
    """Returns the pairs of a query and a key that all the masks allow, and any causal one; None if there are none."""
    if call.keywords.get("use_causal_mask") or call.config.get("causal"):
        masks = [*masks, call.constant(np.tri(shape[-2], shape[-1]), len(shape))]
    return masking.joined(call, masks, "and") if masks else None


def _dot_scores(call: Call, query: int, key: int) -> int:
    scores = call.add("matmul", [query, call.add("permute", [key], "key", order=[1, 0])], "products")
    if not call.config.get("use_scale"):
        return scores
    return call.rescaled(scores, "scores", factor=call.weights(scale=True)["scale"])


def _additive_scores(call: Call, query: int, key: int) -> int:
    width = call.shape_of(key)[-1]
    sides = [call.reshaped(query, (-1, 1, width), "query"), call.reshaped(key, (1, -1, width), "key")]
    pairs = call.activate("tanh", call.add("add", sides, "pairs"), "bent")
    if call.config.get("use_scale"):
        pairs = call.rescaled(pairs, "scaled", factor=call.weights(scale=True)["scale"])
    return call.add("sum", [pairs], "scores")


def single_head(call: Call) -> list[KerasTensor]:
    """Translates Luong's attention and Bahdanau's additive one, which have no projections."""
    query, value, *rest = call.values
    if call.config.get("score_mode", "dot") != "dot" or len(call.dims(query)) != 2:
        raise unsupported("Attention with scores that are not dot products of steps")
    scoring = _additive_scores if call.layer.kind == "AdditiveAttention" else _dot_scores
    scores = scoring(call, query.ref, (rest[0] if rest else value).ref)
    passed = zip(call.keywords.get("mask") or (None, None), (query, value), strict=False)
    query_mask, value_mask = (own.mask if mask is None else mask.ref for mask, own in passed)
    allowed = [] if value_mask is None else [call.reshaped(value_mask, (1, -1), "mask")]
    if (mask := _pair_mask(call, allowed, call.shape_of(scores))) is not None:
        scores = masking.kept(call, mask, scores, "masked", -BARRED)
    weights = call.activate("softmax", scores, "weights")
    if mask is not None and call.state.version >= (3, 15):
        weights = masking.kept(call, mask, weights, "kept")
    result = call.add("matmul", [weights, value.ref], "mixed")
    if query_mask is not None:
        result = masking.kept(call, masking.spread(call, query_mask), result)
    return [KerasTensor(result, query_mask), KerasTensor(weights)]
