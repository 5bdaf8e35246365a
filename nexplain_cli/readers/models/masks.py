"""Telling a mask by its use. A mask says where other values count, so it is held and gets no score."""

from collections.abc import Collection, Iterator, Mapping

from nexplain_cli.core.wiring import Provenance
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers.activations import Softmax
from nexplain_cli.engine.layers.arithmetic import Add, Multiply, Where
from nexplain_cli.engine.layers.discrete import Logic
from nexplain_cli.engine.layers.rearrange import Concatenate

ALWAYS_HELD = ("token_type_ids", "position_ids")


def aux_values(
    graph: Graph,
    cells: Mapping[Ref, Provenance],
    inputs: Mapping[str, Ref],
    named: Collection[str],
    integers: Collection[str],
) -> list[Ref]:
    """Returns the inputs, and comparisons such as `ids == 0`, that get no score. `integers` includes booleans."""
    aux_inputs = [ref for name, ref in inputs.items() if name in named or (name in ALWAYS_HELD and len(inputs) > 1)]
    for name, ref in inputs.items() if len(inputs) > 1 else ():
        if ref not in aux_inputs and _is_mask(graph, cells, ref, aux_inputs, "mask" in name.lower(), name in integers):
            aux_inputs.append(ref)
    for ref in cells:
        layer = graph.layer(ref)
        compares = isinstance(layer, Logic) and layer.function in ("equal", "less", "less_or_equal")
        is_new = compares and ref not in determined_by(graph, aux_inputs)
        if is_new and _is_mask(graph, cells, ref, aux_inputs, named=False, is_integer=True):
            aux_inputs.append(ref)
    return aux_inputs


def determined_by(graph: Graph, refs: Collection[Ref], only_plain: bool = False) -> set[Ref]:
    """Returns the values that are constant once these are given. `only_plain` stops at layers with parameters."""
    found = set(refs)
    for ref in graph.order:
        node = graph.nodes[ref]
        if found.issuperset(node.inputs) and not (only_plain and ref in graph.varying and node.layer.parameters):
            found.add(ref)
    return found


def _is_mask(
    graph: Graph, cells: Mapping[Ref, Provenance], origin: Ref, aux_inputs: list[Ref], named: bool, is_integer: bool
) -> bool:
    region = determined_by(graph, [origin, *aux_inputs], only_plain=True)
    own, size = region & graph.downstream([origin]), graph.layer(origin).size
    is_input, masks = not isinstance(graph.layer(origin), Logic), False
    for ref, slot in _uses(graph, own, region):
        node = graph.nodes[ref]
        # One flag for a whole vector. Applied cell by cell, it is arithmetic on a column.
        flags = size if is_input else min(size, graph.layer(node.inputs[slot]).size)
        spreads = node.layer.size > flags and len(node.layer.shape) > 1
        if slot in node.layer.mask_inputs:
            masks |= spreads or not isinstance(node.layer, Where) or _reaches_attention(graph, ref)
        elif is_input and (node.layer.parameters or isinstance(node.layer, Concatenate)):
            return False
        elif isinstance(node.layer, Add):
            masks |= _reaches_attention(graph, ref)
        elif isinstance(node.layer, Multiply) and spreads:
            # Counts that weigh embeddings are numbers.
            masks |= named or not is_input or (is_integer and node.inputs[1 - slot] not in cells)
    return masks and size > 1


def _uses(graph: Graph, values: set[Ref], region: set[Ref]) -> Iterator[tuple[Ref, int]]:
    for ref in graph.order:
        if ref not in region:
            yield from ((ref, slot) for slot, source in enumerate(graph.nodes[ref].inputs) if source in values)


def _reaches_attention(graph: Graph, start: Ref) -> bool:
    """Tells whether sums and rearrangements lead from this value to a softmax that weighs something else."""
    reached = {start}
    for ref in graph.order:
        layer = graph.layer(ref)
        if not reached.isdisjoint(graph.nodes[ref].inputs):
            if isinstance(layer, Softmax) and ref not in graph.outputs.values():
                return True
            if isinstance(layer, Affine | Where) and not layer.weight_views:
                reached.add(ref)
    return False
