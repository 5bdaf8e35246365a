"""LSTM, GRU and RNN. Each direction is a layer; the results that no node reads fall away with their layers."""

from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import presumed_batch, row_constant
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, OnnxNode, malformed, unsupported
from nexplain_cli.readers.models.onnx.values import BatchAxis, Constant, SymbolicTensor

X, WEIGHTS, RECURRENT, BIASES, LENGTHS, STATE, CELL, PEEPHOLES = range(8)
STARTS = {"state": STATE, "cell": CELL}
GATES = {"LSTM": "iofg", "GRU": "zrn", "RNN": "h"}
USUAL = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
ACTIVATIONS = ("sigmoid", "tanh", "relu", "softsign", "softplus")  # those that take no alpha or beta
DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
ATTRIBUTES = "activation_alpha activation_beta activations direction hidden_size layout"


def recurrent(node: OnnxNode) -> list[SymbolicTensor]:
    _refuse_variants(node)
    rows_first, directions = bool(node.integer("layout", 0)), DIRECTIONS[node.choice("direction", *DIRECTIONS)]
    series, count = _without_batch(node, X, 0 if rows_first else 1), len(directions)
    weights, hidden = node.weights(WEIGHTS), node.weights(RECURRENT)
    biases, units = node.trained(BIASES), hidden.shape[-1]
    if (len(weights), len(hidden), node.integer("hidden_size", units)) != (count, count, units):
        raise malformed("its weights do not fit its direction and hidden_size")
    mask = _mask(node, series)
    starts = {role: _initial_state(node, index, (count, units), rows_first) for role, index in STARTS.items()}
    name, results = node.layer_name(WEIGHTS), []
    for direction, reverse in enumerate(directions):
        given = {} if mask is None else {"mask": mask}
        given |= {role: _step(node, start, direction) for role, start in starts.items() if start is not None}
        options = {
            **_parameters(node, weights[direction], hidden[direction], None if biases is None else biases[direction]),
            **_activations(node, direction, count),
            "layout": "out-in",
            "gates": GATES[node.type],
            "reverse": reverse,
            "given": list(given) or None,
            "zero_when_masked": mask is not None or None,
            "reset_after": bool(node.integer("linear_before_reset", 0)) if node.type == "GRU" else None,
        }
        results.append(_one_direction(node, [series, *given.values()], "" if direction else name, options))
    steps, *states = (node.concatenate(each, -1) for each in zip(*results, strict=True))
    outputs = [(steps, [series.shape[0], count, units]), *((state, [count, units]) for state in states)]
    return [_with_batch(node, tensor, dims, 0 if rows_first else len(dims) - 1) for tensor, dims in outputs]


def _one_direction(
    node: OnnxNode, inputs: list[SymbolicTensor], name: str, options: dict[str, Any]
) -> list[SymbolicTensor]:
    """Returns every step's output, the last state and, for an LSTM, the last cell."""
    kind, ends = node.type.lower(), [-2, -1] if node.type == "LSTM" else [-1]
    if options["zero_when_masked"]:  # where the last state is then depends on the row
        whole = node.add(kind, inputs, name, returns="all", **options)
        return [node.add("slice", [whole], axis=0, stop=ends[0]), *(_step(node, whole, end) for end in ends)]
    steps = node.add(kind, inputs, name, **options)
    cell = [_step(node, node.add(kind, inputs, returns="all", **options), -1)] if kind == "lstm" else []
    return [steps, _step(node, steps, 0 if options["reverse"] else -1), *cell]


def _refuse_variants(node: OnnxNode) -> None:
    if node.input(PEEPHOLES) is not None and node.weights(PEEPHOLES).any():
        raise unsupported("an LSTM with peepholes")
    if node.integer("input_forget", 0):
        raise unsupported("input_forget=1, which couples two gates,")


def _activations(node: OnnxNode, direction: int, count: int) -> dict[str, str | None]:
    usual = USUAL[node.type]
    names = [name.lower() for name in node.texts("activations")] or usual * count
    if len(own := names[direction * len(usual) : (direction + 1) * len(usual)]) != len(usual):
        raise malformed(f"it lists {len(names)} activations")
    for name in own:
        if name not in ACTIVATIONS:
            raise unsupported(f"the activation {name[:60]} in a recurrent layer")
    if len(set(own[1:])) > 1:
        raise unsupported("an LSTM whose candidate and cell have different activations")
    if own == usual:
        return {}
    return {"cell_activation": own[-1], "gate_activation": own[0] if len(own) > 1 else None}


def _parameters(node: OnnxNode, weights: Array, hidden: Array, biases: Array | None) -> dict[str, Any]:
    """Returns the weights. A half of the biases that is all zeros is the exporter's filling, and is left out."""
    first, second = (None, None) if biases is None else (half if half.any() else None for half in np.split(biases, 2))
    return {
        "weights": node.parameter(WEIGHTS, weights),
        "recurrent": node.parameter(RECURRENT, hidden),
        "bias": node.parameter(BIASES, first),
        "recurrent_bias": node.parameter(BIASES, second),
    }


def _without_batch(node: OnnxNode, index: int, axis: int) -> SymbolicTensor:
    """Returns an input of three axes without its batch axis."""
    tensor = node.operand(index)
    if tensor.rank != 3:
        raise malformed(f"its input {index} does not have 3 axes")
    is_alone = node.context.fixed_batch == 1 or not tensor.batch.known
    if tensor.dims[axis] != 1 or not (tensor.batch.own_axis == axis or is_alone):
        advice = " In PyTorch, export a recurrent layer with batch_first=True." if index == X else ""
        raise InputError(MIXES_ROWS + advice)
    return node.shaped(SymbolicTensor(tensor.ref, (*tensor.dims[:axis], *tensor.dims[axis + 1 :])))


def _initial_state(node: OnnxNode, index: int, shape: tuple[int, int], rows_first: bool) -> SymbolicTensor | None:
    """Returns a state of (directions, units), or None for zeros."""
    axis = 0 if rows_first else 1
    if node.input(index) is not None and node.shapes(index)[0][-1:] != shape[-1:]:
        raise InputError(
            "its initial state does not fit its hidden_size. PyTorch writes that for an LSTM with proj_size, "
            "which ONNX lacks: the file is not the model. Use a Linear layer after the LSTM instead."
        )
    if not isinstance(node.input(index), Constant):
        return None if node.input(index) is None else _without_batch(node, index, axis)
    array = row_constant(node, index, shape, BatchAxis(axis))
    return node.stored(array, BatchAxis()) if array.any() else None


def _mask(node: OnnxNode, series: SymbolicTensor) -> SymbolicTensor | None:
    """Returns which steps count, from `sequence_lens`, or None if all do."""
    steps, lengths = series.shape[0], node.input(LENGTHS)
    if lengths is None:
        return None
    if isinstance(lengths, Constant):
        length = row_constant(node, LENGTHS, ())
        return None if length >= steps else node.stored((np.arange(steps) < length).astype(float), BatchAxis())
    places = node.stored(np.arange(steps, dtype=float), BatchAxis())
    return node.add("logic", [places, node.shaped(SymbolicTensor(node.operand(LENGTHS).ref, (1,)))], function="less")


def _step(node: OnnxNode, tensor: SymbolicTensor, place: int) -> SymbolicTensor:
    one = node.add("slice", [tensor], axis=0, start=place, stop=place + 1 or None) if tensor.shape[0] > 1 else tensor
    return node.reshape(one, tensor.shape[1:])


def _with_batch(node: OnnxNode, tensor: SymbolicTensor, shape: list[int], axis: int) -> SymbolicTensor:
    dims = (*shape[:axis], 1, *shape[axis:])
    batch = BatchAxis(axis) if node.operand(X).batch.known else presumed_batch(dims)
    return SymbolicTensor.from_dims(tensor.ref, dims, batch)
