"""What methods ask of a language model's medium. Its network ends with each token's state, before the vocabulary."""

from typing import NamedTuple, Protocol, cast

from nexplain_cli.core.generation import Decoder
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.engine.layer import Affine
from nexplain_cli.errors import InputError


class Reply(NamedTuple):
    """The tokens that follow one row's prompt."""

    ids: tuple[int, ...]
    decoder: Decoder  # It holds the keys and values of what it last read.
    rival: int | None = None  # A token that the first is compared with.


class Answering(Protocol):
    @property
    def unembedding(self) -> Affine:
        """The layer from a token's state to the next token's logits."""

    @property
    def reply(self) -> Reply | None:
        """What follows the prompt, once the model is that of one row."""

    def answer(self, row: Rows, decoder: Decoder) -> list[int]:
        """Returns the ids of one row's answer: the given one, or else the model's own, which may be empty."""

    def reply_to(self, row: Rows, decoder: Decoder, word: str | None = None, rival: str | None = None) -> Reply:
        """Returns the word as one next token, or else the answer. An empty answer is its end token."""

    def decoded(self, ids: list[int]) -> str: ...

    def sentences(self, ids: list[int]) -> list[tuple[str, list[int]]]:
        """Returns each sentence of these tokens, with their places."""

    def sequences(self, rows: Rows) -> list[list[int]]:
        """Returns what the network reads for each row: its prompt, and all but the last token of the reply."""

    def divided(self, row: Rows) -> Segmentation: ...


def answering(model: Model) -> Answering:
    assert model.task == LANGUAGE_MODEL
    return cast(Answering, model.medium)


def refuse_language_model(model: Model, purpose: str) -> None:
    if model.task == LANGUAGE_MODEL:
        raise InputError(
            f"{purpose} is not for a language model. Use feature-importance or contrib to see what an answer rests on."
        )
