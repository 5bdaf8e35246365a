"""Which of a functional model's calls run, and in what order."""

from nexplain_cli.readers.models.keras.config import Entry
from nexplain_cli.readers.models.keras.nodes import Node, Tensor, flattened_ends, found

Turn = tuple[str, int]  # a layer, and which of its calls


class Calls:
    def __init__(self, model: Entry, is_keras_2: bool) -> None:
        self.layers = {layer.name: layer for layer in model.layers}
        self._first = _first_calls(model, is_keras_2)
        # Keras 3's attention takes the masks off its inputs, so it matters which of their readers runs first.
        self._is_by_depth = not is_keras_2 and _attends(model)

    def turn(self, tensor: Tensor, is_output: bool = False) -> Turn:
        return tensor.layer, tensor.call - self._first.get(tensor.layer, (0, 0))[is_output]

    def node(self, turn: Turn) -> Node:
        return self.layers[turn[0]].calls[turn[1]]

    def leading_to(self, outputs: list[Tensor], inputs: set[Turn]) -> list[Turn]:
        """Depth first, so that a branch's layers stay together; with a stack, since a model can be very deep."""
        done: dict[Turn, None] = {}
        stack, opened = [self.turn(end, True) for end in reversed(outputs)], set()
        while stack:
            if (turn := stack.pop()) in done or turn in inputs:
                continue
            if not (missing := [each for each in self._sources(turn) if each not in done and each not in inputs]):
                done[turn] = None
            elif turn in opened:
                raise ValueError("its layers form a loop")
            else:
                opened.add(turn)
                stack += [turn, *reversed(missing)]
        return self._by_depth(list(done), inputs) if self._is_by_depth else list(done)

    def _sources(self, turn: Turn) -> list[Turn]:
        return [self.turn(tensor) for tensor in found(self.node(turn), Tensor)]

    def _by_depth(self, turns: list[Turn], inputs: set[Turn]) -> list[Turn]:
        """Keras's own order: the farthest from the outputs first, and of equals, the first met going back."""
        depths: dict[Turn, int] = {}
        deepest: dict[str, int] = {}
        for turn in reversed(turns):
            depths[turn] = deepest[turn[0]] = max(depths.get(turn, 0), deepest.get(turn[0], 0))
            for source in self._sources(turn):
                depths[source] = max(depths.get(source, 0), depths[turn] + 1)
        return sorted((turn for turn in depths if turn not in inputs), key=lambda turn: -depths[turn])


def _attends(layer: Entry) -> bool:
    return layer.kind == "MultiHeadAttention" or any(map(_attends, layer.layers))


def _first_calls(model: Entry, is_keras_2: bool) -> dict[str, tuple[int, int]]:
    """The number of each layer's first call, where layers read it and where the outputs do.

    Some versions count a nested model's calls from 1, in either place. Every saved call is used, which tells.
    """
    inner, outer = (
        [*found([layer.calls for layer in model.layers], Tensor)],
        flattened_ends(model.config["output_layers"]),
    )
    first = {}
    for layer in filter(lambda layer: layer.is_model, model.layers):
        read, given = ({end.call for end in side if end.layer == layer.name} for side in (inner, outer))
        likely = [(0, 0), (1, 1), (0, 1)][:: 1 if is_keras_2 or layer.kind == "Sequential" else -1]
        every = set(range(len(layer.calls)))
        fitting = ((a, b) for a, b in likely if {n - a for n in read} | {n - b for n in given} == every)
        first[layer.name] = next(fitting, likely[0])
    return first
