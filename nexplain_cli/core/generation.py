"""Running a language model along a text, and its greedy answer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, cast

import numpy as np

from nexplain_cli.core.medium import Encoded
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.cache import KeyValueCache, with_cache
from nexplain_cli.engine.layers.discrete import Opaque
from nexplain_cli.engine.walks import output_of
from nexplain_cli.errors import InputError

TOKENS_AT_ONCE = 512


class Decoding(NamedTuple):
    """How a model's files say that it writes."""

    end_ids: tuple[int, ...] = ()
    repetition_penalty: float = 1.0
    notices: tuple[str, ...] = ()  # about its answers, such as the settings that are not followed


class _Stepping(Protocol):
    def encode_steps(self, ids: Sequence[int], start: int) -> Encoded: ...


class Decoder:
    """Runs a language model on one text after another, and computes only what differs from the last one's start.

    It serves one thread.
    """

    def __init__(self, model: Model) -> None:
        self._model = model.at_length(1) if model.resize else model
        self._cache, self._ids = KeyValueCache(), list[int]()
        self._graph = with_cache(self._model.written, self._cache)

    def copy(self) -> "Decoder":
        """Returns one for another thread, which starts with all that this one has read."""
        other = Decoder(self._model)
        other._ids = list(self._ids)
        other._cache.arrays = {key: each.copy() for key, each in self._cache.arrays.items()}
        return other

    def outputs(self, ids: Sequence[int], last: int) -> Array:
        """Returns the final states of the last tokens, which the unembedding reads, as (last, width)."""
        if isinstance(layer := self._graph.layers[0], Opaque):
            states = layer.function(list(ids), last)
        else:
            states = self._states(ids, last)
        if not np.isfinite(states).all():
            raise InputError("the model overflows on this prompt. Check its weights.")
        return states

    def _states(self, ids: Sequence[int], last: int) -> Array:
        pairs = zip(self._ids, ids[: len(ids) - last], strict=False)
        shared = next((n for n, (old, new) in enumerate(pairs) if old != new), min(len(self._ids), len(ids) - last))
        self._ids, states = self._ids[:shared], list[Array]()
        for start in range(shared, len(ids), TOKENS_AT_ONCE):
            self._cache.length, piece = start, ids[start : start + TOKENS_AT_ONCE]
            with np.errstate(all="ignore"):
                states.append(output_of(self._graph, *cast(_Stepping, self._model.medium).encode_steps(piece, start)))
            self._ids += piece
        return np.concatenate(states)[-last:]


def generate(next_logits: Callable[[list[int]], Array], prompt: Sequence[int], most: int, how: Decoding) -> list[int]:
    """Returns the ids of the greedy answer, without its end token."""
    ids = list(prompt)
    for _ in range(most):
        logits = next_logits(ids)
        seen, penalty = logits[ids], how.repetition_penalty
        logits[ids] = np.where(seen < 0, seen * penalty, seen / penalty)
        if (best := int(logits.argmax())) in how.end_ids:
            break
        ids.append(best)
    return ids[len(prompt) :]
