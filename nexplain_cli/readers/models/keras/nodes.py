"""How a functional model's layers are joined: their calls, and the model's inputs and outputs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Tensor(NamedTuple):
    """One result of one of a layer's calls."""

    layer: str
    call: int
    part: int


class Node(NamedTuple):
    """One call. Tensors lie among constants, in lists and dicts."""

    arguments: list[Any]
    keywords: dict[str, Any]


def tensor(history: list[Any]) -> Tensor:
    return Tensor(str(history[0]), int(history[1]), int(history[2]))


def node(saved: Any) -> Node:
    if isinstance(saved, dict) and "args" in saved:
        return Node(list(saved["args"]), dict(saved.get("kwargs") or {}))
    keywords: dict[str, Any] = {}

    def first_argument(item: list[Any]) -> Any:
        """Keras 2 repeats the keywords with each of its parts."""
        keywords.update(item[3] if len(item) > 3 else {})
        return item[2] if item[0] == "_CONSTANT_VALUE" else tensor(item)

    return Node([mapped(saved, _is_history, first_argument)], mapped(keywords, _is_history, tensor))


def ends(saved: Any) -> list[tuple[str | None, Tensor]]:
    """A model's inputs or outputs in the file's order, each with its key if it is in a dict."""
    if _is_history(saved):
        return [(None, tensor(saved))]
    if isinstance(saved, dict):
        return [(inner or key, end) for key, part in saved.items() for inner, end in ends(part)]
    if not isinstance(saved, list) or not saved:
        raise ValueError("its inputs or outputs are not a list")
    return [pair for part in saved for pair in ends(part)]


def flattened_ends(saved: Any) -> list[Tensor]:
    return list(found(mapped(saved, _is_history, tensor), Tensor))


def mapped(tree: Any, is_leaf: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    if is_leaf(tree):
        return change(tree)
    if isinstance(tree, dict):
        return {key: mapped(part, is_leaf, change) for key, part in tree.items()}
    return [mapped(part, is_leaf, change) for part in tree] if isinstance(tree, list) else tree


def found(tree: Any, kind: type) -> Iterator[Any]:
    """In the order in which Keras flattens, which sorts a dict's keys."""
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for part in [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else tree:
            yield from found(part, kind)


def _is_history(item: Any) -> bool:
    return isinstance(item, list) and len(item) in (3, 4) and isinstance(item[0], str) and type(item[1]) is int
