"""Keras's recurrent layers, in one direction or both."""

from dataclasses import replace

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call, Value
from nexplain_cli.readers.models.keras.layers import masking
from nexplain_cli.readers.models.keras.layers.activations import function
from nexplain_cli.readers.models.keras.nodes import found
from nexplain_cli.readers.models.keras.refusals import unsupported

TYPES = {"LSTM": ("lstm", "ifgo"), "GRU": ("gru", "zrn"), "SimpleRNN": ("rnn", None)}
ROLES = ("weights", "recurrent", "bias")


def one_way(call: Call) -> list[Value]:
    arrays = call.weights(("cell",), weights=True, recurrent=True, bias=call.config.get("use_bias", True))
    output, *states = _run(call, arrays, _initial_state(call), "", is_flipped=bool(call.config.get("go_backwards")))
    return [Value(output, _output_mask(call)), *map(Value, states)]


def bidirectional(call: Call) -> list[Value]:
    forward, *given = call.entry.layers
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
    return [*(Value(output, mask) for output in outputs), *(Value(state) for run in runs for state in run[1:])]


def _initial_state(call: Call) -> list[int]:
    """Keras 2 lists it after the input."""
    return call.sources[1:] or [value.ref for value in found(call.keywords.get("initial_state"), Value)]


def _output_mask(call: Call) -> int | None:
    return masking.past_steps(call) if call.config.get("return_sequences") else None


def _run(call: Call, arrays: dict[str, Array], state: list[int], part: str, is_flipped: bool) -> list[int]:
    """The output, then any states. The engine gives the steps in the input's order, which `is_flipped` reverses."""
    config, (layer_type, gates) = call.config, TYPES[(call.wrapped or call.entry).kind]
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
        f"{part}_steps".lstrip("_") if is_cut or (is_sequence and is_flipped) else part,
        given=list(given) or None,
        gates=gates,
        returns="all" if is_cut else "sequence" if is_sequence else "last",
        reverse=bool(config.get("go_backwards")),
        zero_when_masked=zeroes,
        reset_after=reset_after if layer_type == "gru" else None,
        cell_activation=function(call, config["activation"], 1),
        gate_activation=function(call, config["recurrent_activation"], 1) if gates else None,
        **arrays,
    )
    steps = call.graph.shape_of(call.sources[0])[0]

    def step(place: int, name: str) -> int:
        row = call.add("slice", [result], "step", start=place, stop=place + 1, axis=0)
        return call.reshaped(row, (-1,), name)

    states = range(steps, call.graph.shape_of(result)[0]) if config.get("return_state") else ()
    ends = [step(place, name) for place, name in zip(states, ("state", "cell"), strict=False)]
    if not is_sequence:
        return [step(0 if config.get("go_backwards") else steps - 1, part) if is_cut else result, *ends]
    if is_flipped:
        return [call.add("slice", [result], part, start=steps - 1, step=-1, axis=0), *ends]
    return [call.add("slice", [result], part, stop=steps, axis=0) if is_cut else result, *ends]
