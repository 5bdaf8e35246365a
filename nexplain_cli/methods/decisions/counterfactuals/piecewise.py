"""A piecewise linear network's outputs as forms of a program, with a switch for each kink that a change can reach."""

import numpy as np

from nexplain_cli.engine.arrays import Array, flat, shaped
from nexplain_cli.engine.layer import Affine, Layer
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.arithmetic import Divide, Product, Where
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import quoted
from nexplain_cli.methods.decisions.counterfactuals.program import Program, Unprovable


def output_form(program: Program, trace: Trace, points: Array) -> Array:
    """`points` is the form of the network's inputs, and `trace` a pass on the unchanged row."""
    graph = trace.graph
    forms = {ref: value.astype(float) for ref, value in trace.values.items() if ref not in graph.varying}
    forms[graph.source] = shaped(points, graph.input_shape)
    for ref in (ref for ref in graph.order if ref in graph.varying):
        node, layer = graph.nodes[ref], graph.layer(ref)
        program.make_room(0, graph.row_cost)
        if (form := _after(program, layer, [program.padded(forms[source]) for source in node.inputs])) is None:
            raise Unprovable(f"{layer.kind} in layer {quoted(node.name)} is not piecewise linear")
        forms[ref] = shaped(form, layer.shape)
    return flat(forms[graph.output])


def _after(program: Program, layer: Layer, sources: list[Array]) -> Array | None:
    moves = [bool(source[1:].any()) for source in sources]
    with np.errstate(all="ignore"):
        constant = np.array(layer.forward(*(source[:1] for source in sources)), float)
    if not any(moves):
        return constant
    if isinstance(layer, Affine):
        return np.concatenate([constant, layer.linear(*(source[1:] for source in sources))])
    if isinstance(layer, Where) and not moves[0]:
        return np.concatenate([constant, layer.forward(sources[0][:1], sources[1][1:], sources[2][1:])])
    if isinstance(layer, Product | Divide) and layer.degree(*moves) == 1:
        factors = (source[1:] if moving else source[:1] for source, moving in zip(sources, moves, strict=True))
        return np.concatenate([constant, layer.forward(*factors)])
    if isinstance(layer, Elementwise) and layer.formula.straight:
        return _kinked(program, layer, flat(sources[0]))
    return _highest(program, layer, sources[0]) if isinstance(layer, MaxPool) else None


def _kinked(program: Program, layer: Elementwise, form: Array) -> Array:
    """The activation's first line, plus a ReLU for each kink."""
    kinks = np.unique(layer.kinks or [0.0]).astype(float)
    knots = np.array([kinks[0] - 1, *kinks, kinks[-1] + 1])
    values = layer.forward(knots)
    slopes = np.diff(values) / np.diff(knots)
    bends = zip(np.diff(slopes), kinks, strict=True)
    terms = [bend * _relu(program, program.sum(form, constant=-kink)) for bend, kink in bends if bend]
    return program.sum(slopes[0] * form, *terms, constant=values[0] - slopes[0] * knots[0])


def _highest(program: Program, layer: MaxPool, form: Array) -> Array:
    places = np.arange(float(form[0].size)).reshape(1, *form.shape[1:])
    members = flat(layer.over.members(places, -1)[0]).astype(np.intp)
    first, *others = np.where(members < 0, members.max(axis=0), members)  # padding repeats a real member
    best = flat(form)[:, first]
    for other in others:
        best = program.sum(best, _relu(program, program.sum(flat(form)[:, other], -best)))
    return best


def _relu(program: Program, form: Array) -> Array:
    low, high = program.span(form)
    result, unsure = form * (low >= 0), (low < 0) & (high > 0)
    if not unsure.any():
        return result
    program.make_room(2 * int(unsure.sum()), form.shape[1])
    # In units of its own span, so that the solver's tolerances mean the same for every unit.
    width = (high - low)[unsure]
    sums, low, high = form[:, unsure] / width, low[unsure] / width, high[unsure] / width
    below, above = sums * (high > 0.5), program.sum(sums, constant=-low) * high
    output = program.variables(0, high)
    program.enclose(below, above)
    is_on = program.variables(0 * high, 1, whole=True)
    program.require(output, -sums)
    program.require(-output, is_on * high)
    program.require(-output, sums, is_on * low, at_least=low)
    result = program.padded(result)
    result[:, unsure] = program.padded(output * width)
    return result
