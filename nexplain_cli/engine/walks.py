"""The three walks over a graph: `forward`, `backward` and `jvp`. At the source and the output, values are flat."""

from collections.abc import Callable, Collection, Container
from functools import cached_property, partial

import numpy as np

from nexplain_cli.engine.arrays import Array, flat, shaped
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import LayerIO, Multipliers
from nexplain_cli.engine.replay import Replayed, costly_values
from nexplain_cli.engine.rounding import snapped
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.frozen import Frozen

# Given a value, the multiplier there and its layer's inputs and output, it returns the multiplier at each input.
Rule = Callable[[Ref, Array, LayerIO], Multipliers]
# Given a value and its layer's input, it returns what a change of the layer's parameters adds to the value, if any.
Perturbation = Callable[[Ref, Array], Array | None]
# It stands in a `LayerIO` for a value that the trace did not keep. No arithmetic takes it.
DROPPED = np.empty((), "V0")


class AuxInputs(dict[Ref, Array]):
    """The values of a graph's auxiliary inputs, with a row for each row of its source."""

    def take(self, rows: Array | slice) -> "AuxInputs":
        return AuxInputs({ref: value[rows] for ref, value in self.items()})


class Trace(Frozen):
    """The values of one forward pass."""

    graph: Graph
    values: dict[Ref, Array]

    @cached_property
    def inputs(self) -> Array:
        return self.flat(self.graph.source)

    @cached_property
    def output(self) -> Array:
        return self.flat(self.graph.output)

    @property
    def aux_inputs(self) -> AuxInputs:
        return AuxInputs({ref: self.values[ref] for ref in self.graph.aux_inputs})

    def flat(self, ref: Ref) -> Array:
        return flat(self.values[ref])

    def io(self, ref: Ref, reaching: Collection[Ref] | None = None) -> LayerIO:
        """Returns what a value's layer took and gave. Inputs that are not among `reaching` are marked as skipped."""
        inputs = self.graph.nodes[ref].inputs
        skipped = (n for n, source in enumerate(inputs) if reaching is not None and source not in reaching)
        given = tuple([self.values.get(source, DROPPED) for source in inputs])
        return LayerIO(given, self.values.get(ref, DROPPED), frozenset(skipped))

    def take(self, rows: Array | slice) -> "Trace":
        taken = {ref: value[rows] for ref, value in self.values.items()}
        return Trace(self.graph, self.values.with_kept(taken) if isinstance(self.values, Replayed) else taken)

    def until(self, ref: Ref) -> "Trace":
        return Trace(self.graph.until(ref), self.values)

    def gradient_rule(self, ref: Ref, gradient: Array, io: LayerIO) -> Multipliers:
        return self.graph.layer(ref).vjp(gradient, io)


def forward(
    graph: Graph,
    inputs: Array,
    aux_inputs: AuxInputs | None = None,
    perturbation: Perturbation | None = None,
    snap: bool = False,
    keep: Container[Ref] | None = None,
    check: Callable[[Ref, Array], None] | None = None,
) -> Trace:
    """Runs the graph, and returns its trace. With `snap`, sums that are zero but for rounding become zero.

    Given `keep`, the trace holds only those values, the inputs and the outputs. `check` sees each value that is made.
    """
    given = {ref: value for ref, value in (aux_inputs or {}).items() if ref in graph.aux_inputs}
    values = {ref: shaped(value, graph.layer(ref).shape) for ref, value in {graph.source: inputs, **given}.items()}
    costly = None if perturbation else costly_values(graph, len(inputs), keep)
    keep = keep if costly is None else costly
    for ref in graph.order:
        node = graph.nodes[ref]
        sources = tuple(map(values.__getitem__, node.inputs))
        output = node.layer.forward(*sources)
        if not sources:
            output = np.broadcast_to(output, (len(inputs), *node.layer.shape))
        elif perturbation and (extra := perturbation(ref, sources[0])) is not None:
            output = output + extra.reshape(output.shape)
        values[ref] = snapped(node.layer, LayerIO(sources, output)) if snap else output
        if check:
            check(ref, values[ref])
        if keep is not None:
            for spent in graph.last_read_by.get(ref, ()):
                if spent not in keep:
                    del values[spent]
    return Trace(graph, values if costly is None else Replayed(values, graph, partial(_recomputed, graph, snap)))


def _recomputed(graph: Graph, snap: bool, ref: Ref, sources: tuple[Array, ...]) -> Array:
    output = graph.layer(ref).forward(*sources)
    return snapped(graph.layer(ref), LayerIO(sources, output)) if snap else output


def output_of(graph: Graph, inputs: Array, aux_inputs: AuxInputs | None = None) -> Array:
    """Returns the output as (rows, units). No trace is kept, so each value's memory serves the next."""
    return forward(graph, inputs, aux_inputs, keep=()).output


def backward(trace: Trace, seed: Array, wrt: Collection[Ref], rule: Rule | None = None) -> dict[Ref, Array]:
    """Returns the multipliers that reach the values `wrt` from `seed` at the output; by default, the gradients."""
    graph, rule, wrt = trace.graph, rule or trace.gradient_rule, frozenset(wrt)
    reaching = graph.varying if wrt == {graph.source} else graph.downstream(wrt)
    reached = {graph.output: shaped(seed, graph.layer(graph.output).shape)}
    for ref in reversed(graph.order):
        node = graph.nodes[ref]
        if ref not in reached or reaching.isdisjoint(node.inputs):
            continue
        try:
            passed = rule(ref, reached[ref] if ref in wrt else reached.pop(ref), trace.io(ref, reaching))
        except InputError as error:
            raise InputError(f"layer {quoted(node.name)}: {error}") from None
        for source, multiplier in zip(node.inputs, passed, strict=True):
            if multiplier is not None and source in reaching:
                reached[source] = reached[source] + multiplier if source in reached else multiplier
    return {
        ref: reached[ref] if ref in reached else np.zeros((len(seed), *graph.layer(ref).shape), seed.dtype)
        for ref in wrt
    }


def vjp(trace: Trace, seed: Array, rule: Rule | None = None) -> Array:
    """Returns what `backward` carries to the source, as (rows, inputs)."""
    return flat(backward(trace, seed, [trace.graph.source], rule)[trace.graph.source])


def jvp(trace: Trace, direction: Array | None, perturbation: Perturbation | None = None) -> Array:
    """Returns how the output moves as the source moves along `direction`, and the parameters by `perturbation`."""
    graph = trace.graph
    moves = {} if direction is None else {graph.source: shaped(direction, graph.input_shape)}
    for ref in graph.order:
        node, io = graph.nodes[ref], trace.io(ref, moves)
        if len(io.skipped) < len(node.inputs):
            still = (np.zeros_like(x) if n in io.skipped else None for n, x in enumerate(io.inputs))
            parts = [moves[source] if x is None else x for source, x in zip(node.inputs, still, strict=True)]
            moves[ref] = node.layer.jvp(parts, io)
        if perturbation and node.inputs and (extra := perturbation(ref, io.inputs[0])) is not None:
            extra = shaped(extra, node.layer.shape)
            moves[ref] = moves[ref] + extra if ref in moves else extra
    return flat(moves[graph.output]) if graph.output in moves else np.zeros_like(trace.output)
