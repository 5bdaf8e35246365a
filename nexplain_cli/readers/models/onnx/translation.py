"""The walk through a graph's nodes, in the order of the file."""

from collections import ChainMap, Counter
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

from nexplain_cli.errors import InputError, counted, quoted
from nexplain_cli.readers.models.onnx.catalogue import DOMAINS, Operator
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.node import Context, OnnxNode, errors_at, malformed, unsupported
from nexplain_cli.readers.models.onnx.operators.folding import FOLDABLE, fold
from nexplain_cli.readers.models.onnx.operators.indexing import row_index
from nexplain_cli.readers.models.onnx.patterns import recognise
from nexplain_cli.readers.models.onnx.values import Constant, Label, OnnxValue, SymbolicTensor, kind_of

Scope = MutableMapping[str, OnnxValue]  # by name
CARRY_LABELS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def translate(
    file: OnnxFile, context: Context, given: Mapping[str, OnnxValue], done: Collection[int] = ()
) -> dict[str, OnnxValue]:
    """Returns the value of each of the graph's outputs. The nodes that are `done` have led to the values `given`."""
    context.apply = _step
    values = _walk(file, file.graph, context, {**_stored(file, file.graph), **given}, done)
    return {output.name: value for output, value in zip(file.graph.output, values, strict=True)}


def _stored(file: OnnxFile, graph: Any) -> dict[str, OnnxValue]:
    return {item.name: Constant(file.array(item), str(item.name)) for item in graph.initializer}


def _walk(file: OnnxFile, graph: Any, context: Context, values: Scope, done: Collection[int] = ()) -> list[OnnxValue]:
    readers = Counter(name for proto in graph.node if proto.op_type != "Shape" for name in _names_read(proto))
    readers.update(output.name for output in graph.output)
    needed = [(index, proto) for index, proto in needed_nodes(graph) if index not in done]
    wanted = {name for _, proto in needed for name in _names_read(proto)} | {output.name for output in graph.output}
    for index, proto in needed:
        place = place_of(index, proto)
        for name in filter(None, proto.input):
            if name not in values:
                raise InputError(f"{place}: it reads {quoted(name)}, which no earlier node makes. {AGAIN}")
        inputs = [values[name] if name else None for name in proto.input]
        node = OnnxNode(proto.op_type, place, inputs, list(map(str, proto.output)), {}, context)
        is_choice = (proto.domain, proto.op_type) == ("", "If")
        with errors_at(place):
            results = _branch_taken(file, proto, node, values) if is_choice else _results(file, proto, node)
        for position, name in enumerate(proto.output):
            if name in values:
                raise InputError(f"{place}: it makes {quoted(name)}, which exists already. {AGAIN}")
            if name and position >= len(results) and name in wanted:
                raise InputError(f"{place}: {unsupported(f'reading its output {position}')}")
            if name and position < len(results):
                value = values[name] = results[position]
                if is_choice or value in inputs:  # passed on unchanged, so its readers take this node's place
                    value.readers += readers[name] - 1
                else:
                    context.producers[value], value.readers = node, readers[name]
                    if isinstance(value, SymbolicTensor) and any(_same_layer(value, source) for source in inputs):
                        value.readers = 0  # unknown: the layer also goes by another name
    for output in graph.output:
        if output.name not in values:
            raise InputError(f"no node makes its output {quoted(output.name)}. {AGAIN}")
    return [values[output.name] for output in graph.output]


def _branch_taken(file: OnnxFile, proto: Any, node: OnnxNode, values: Scope) -> list[OnnxValue]:
    """Translates an If on a constant, as PyTorch's older exporter writes one before it squeezes an axis."""
    if not isinstance(node.input(0), Constant):
        raise unsupported("an 'If' on computed values")
    if (condition := node.constant(0).array).size != 1:
        raise malformed("its condition is not one value")
    wanted = "then_branch" if condition.item() else "else_branch"
    if (branch := next((each.g for each in proto.attribute if each.name == wanted), None)) is None:
        raise malformed(f"'{wanted}' is missing")
    return _walk(file, branch, node.context, ChainMap(_stored(file, branch), values))


def _names_read(proto: Any) -> Iterator[str]:
    """Yields the names that the node reads, also within its branches."""
    yield from proto.input
    for branch in (attribute.g for attribute in proto.attribute) if proto.op_type == "If" else ():
        yield from (output.name for output in branch.output)
        for inner in branch.node:
            yield from _names_read(inner)


def place_of(index: int, proto: Any) -> str:
    return f"node {quoted(proto.name) if proto.name else index} ({str(proto.op_type)[:60]})"


def _same_layer(tensor: SymbolicTensor, source: OnnxValue | None) -> bool:
    return isinstance(source, SymbolicTensor) and source.ref == tensor.ref


def needed_nodes(graph: Any) -> list[tuple[int, Any]]:
    """Returns the nodes that the outputs depend on, with their places in the file."""
    names, needed = {output.name for output in graph.output}, []
    for index, proto in reversed(list(enumerate(graph.node))):
        if not names.isdisjoint(proto.output):
            needed.append((index, proto))
            names.update(filter(None, _names_read(proto)))
    return needed[::-1]


def prepare(file: OnnxFile, proto: Any, node: OnnxNode) -> Operator:
    """Checks the node against its operator, gives it its attributes, and returns that operator."""
    if node.type == "Loop":  # as TensorFlow writes a recurrent layer
        raise InputError("the operator 'Loop' is not supported. For a Keras model, give its .keras file instead.")
    if (operator := DOMAINS.get(proto.domain, {}).get(node.type)) is None:
        raise unsupported(f"the operator {quoted(f'{proto.domain}.{node.type}'.lstrip('.'))}")
    if not operator.least <= len(proto.input) <= operator.most or not all(proto.input[: operator.least]):
        raise malformed(f"it has {counted(sum(map(bool, proto.input)), 'input')}")
    for attribute in proto.attribute:
        if attribute.name not in operator.attributes.split():
            raise unsupported(f"the attribute {quoted(attribute.name)}")
    node.attributes = {attribute.name: file.attribute(attribute) for attribute in proto.attribute}
    return operator


def _results(file: OnnxFile, proto: Any, node: OnnxNode) -> Sequence[OnnxValue]:
    operator = prepare(file, proto, node)
    result = recognise(node) or _apply(node, operator)
    results = [result] if isinstance(result, OnnxValue) else result
    return results if proto.domain == "ai.onnx.ml" else [_typed(node, operator, value) for value in results]


def _step(node: OnnxNode) -> OnnxValue:
    result = _apply(node, operator := DOMAINS[""][node.type])
    return _typed(node, operator, result if isinstance(result, OnnxValue) else result[0])


def _typed(node: OnnxNode, operator: Operator, value: OnnxValue) -> OnnxValue:
    if not isinstance(value, SymbolicTensor) or operator.kind is None:
        return value
    kind = operator.kind if isinstance(operator.kind, str) else kind_of(node.input(operator.kind))
    return value if value.kind == kind else replace(value, kind=kind)


def _apply(node: OnnxNode, operator: Operator) -> OnnxValue | Sequence[OnnxValue]:
    if node.type in FOLDABLE and all(value is None or isinstance(value, Constant) for value in node.inputs):
        return fold(node)
    if isinstance(label := node.input(0), Label) and node.type in CARRY_LABELS:
        return _carried(node, operator, label)
    if node.type in ("Add", "Concat") and (index := row_index(node)):
        return index
    if operator.translate is None:
        raise unsupported(f"the operator {quoted(node.type)} on computed values")
    return operator.translate(node)


def _carried(node: OnnxNode, operator: Operator, label: Label) -> Label:
    """Passes a label through a cast or a reshape. Cast to a type such as text, it only stops being a number."""
    if label.tensor is None:
        return label
    try:
        tensor = _apply(node.on(label.tensor, *node.inputs[1:]), operator)
    except InputError:
        return replace(label, tensor=None)
    typed = _typed(node, operator, tensor) if isinstance(tensor, SymbolicTensor) else None
    return replace(label, tensor=typed if isinstance(typed, SymbolicTensor) else None)
