"""Prompts for a language model, and the answers that follow them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

from nexplain_cli.core.answering import Reply
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.generation import Decoder, Decoding, generate
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.core.words import Span, grouped, is_inside_word
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layer import Affine
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.media.chat import ChatTemplate, plain_tokens
from nexplain_cli.media.text import TokenMedium, Tokens

BLANK_LINE, OPENERS = "\n\n", "([{“‘"
CHAT_TOKENS = 64


class PromptMedium(TokenMedium, kw_only=True):
    """A row holds a text, then any context, then any answer. The prompt is the context, a blank line and the text.

    Its tokenizer never cuts a text. `core/answering.py` describes what methods ask of it.
    """

    unembedding: Affine
    decoding: Decoding
    template: ChatTemplate | None
    longest: int  # The prompt and its answer have at most this many tokens.
    bos_id: object  # As the model's config gives it, so it may be no token's id.
    mask_id: int = 0  # Neither of these is ever read, since parts are deleted and prompts are not padded.
    pad_id: int = 0
    generate: int | None = None
    given: str | None = None  # The answer of every row.
    has_answers: bool = False  # Each row's last column is its answer.
    reply: Reply | None = None

    own_baselines: ClassVar[Mapping[str, str]] = {}
    default_baseline = "zero"

    # Prompts

    def sequences(self, rows: Rows) -> list[list[int]]:
        prompts = [self._prompt(row)[0] for row in rows.split(1)] if rows.tokens is None else rows.tokens
        return [[*(ids or self._start()), *(self.reply.ids[:-1] if self.reply else ())] for ids in prompts]

    def sizes(self, rows: Rows) -> Array:
        return np.array(list(map(len, self.sequences(rows))))

    def token_spans(self, row: Rows) -> list[tuple[int | None, Span]]:
        return self._prompt(row)[1]

    def divided(self, row: Rows) -> Segmentation:
        return super().divided(replace(row, values=row.values[:, : self._text_count]))

    def without(self, row: Rows, absent: Array) -> Rows:
        """The copies' `tokens` are the ids that are left of the prompt."""
        whole, kept = np.array(self._prompt(row)[0], int), self._kept(row, absent)
        tokens = np.fromiter((whole[own].tolist() for own in kept), object, len(kept))
        return replace(row.take(np.zeros(len(kept), int)), tokens=tokens)

    def warnings(self, rows: Rows) -> tuple[Diagnostic, ...]:
        """A chat's answer may stop at a limit that the user did not choose."""
        is_own = self.template and self.generate is None and self.given is None and not self.has_answers
        if not (is_own and self.reply and len(self.reply.ids) == CHAT_TOKENS):
            return ()
        message = f"The answer was stopped after {CHAT_TOKENS} tokens. For a longer one, raise {option('generate')}."
        return Diagnostic.about("cut-answer", message, rows.numbers)

    def description(self) -> dict[str, Any]:
        tokens = {"vocabulary": self.tokenizer.get_vocab_size(), "max_tokens": self.longest}
        return {"text": {"tokenizer": type(self.tokenizer.model).__name__, **tokens, "chat": bool(self.template)}}

    @property
    def _text_count(self) -> int:
        return len(self.schema.columns) - self.has_answers

    def _tokens(self, rows: Rows) -> Sequence[Tokens]:
        return [Tokens(ids, [0] * len(ids)) for ids in self.sequences(rows)]

    def _start(self) -> list[int]:
        """Returns what stands for a prompt with no token."""
        for each in (self.bos_id, *self.decoding.end_ids):
            if type(each) is int and 0 <= each < self.unembedding.shape[-1]:
                return [each]
        raise InputError("a prompt with no token is read as the start or the end token, and the model has neither.")

    def _prompt(self, row: Rows) -> tuple[list[int], list[tuple[int | None, Span]]]:
        """Returns one row's ids, with the text that each token comes from, if any, and where it lies there."""
        text, *contexts = row.values[0, : self._text_count]
        before = "".join(context + BLANK_LINE for context in contexts)
        if self.template:
            ids, spans = self.template.encode(self.tokenizer, before + text)
        else:  # Here the user writes the whole prompt, so a special token acts in the text, though not in a context.
            ids, spans = plain_tokens(self.tokenizer, before + text, special=True, within=(0, len(before)))
        self._require_room(row, len(ids))

        def placed(start: int, end: int) -> tuple[int | None, Span]:
            if end > len(before):
                return 0, (max(0, start - len(before)), end - len(before))
            last = len(before) - len(BLANK_LINE)
            return 1 if start < last else None, (start, min(end, last))

        return ids, [placed(*span) if span else (None, (0, 0)) for span in spans]

    def _require_room(self, row: Rows, prompt: int, answer: int = 1) -> None:
        """The last token of an answer is never read."""
        if prompt + answer - 1 > self.longest:
            raise InputError(
                f"row {row.numbers[0]}: the prompt has {counted(prompt, 'token')}"
                + (f" and the answer {answer:,}" if answer > 1 else "")
                + f", but the model reads at most {self.longest:,}. Shorten it, since nothing is cut."
            )

    # Answers

    def answer(self, row: Rows, decoder: Decoder) -> list[int]:
        prompt = self._prompt(row)[0] or self._start()
        if (given := row.values[0, -1] if self.has_answers else self.given) is None:
            most = min(self.generate or (CHAT_TOKENS if self.template else 1), self.longest + 1 - len(prompt))
            return generate(lambda ids: self._next_logits(decoder, ids), prompt, most, self.decoding)
        if not (ids := plain_tokens(self.tokenizer, given)[0]):
            raise InputError(f"row {row.numbers[0]}: the answer is empty. Give one, or let the model write its own.")
        self._require_room(row, len(prompt), len(ids))
        return ids

    def reply_to(self, row: Rows, decoder: Decoder, word: str | None = None, rival: str | None = None) -> Reply:
        prompt = self._prompt(row)[0] or self._start()
        if word is None:
            ids = self.answer(row, decoder)
            ends = list(self.decoding.end_ids)
            return Reply(tuple(ids or [ends[self._next_logits(decoder, prompt)[ends].argmax()]]), decoder)
        own = self._next_token(prompt, word, "target")
        other = None if rival is None else self._next_token(prompt, rival, "versus")
        if own == other:
            raise InputError(f"{option('target')} and {option('versus')} are one token. Name two different words.")
        return Reply((own,), decoder, other)

    def decoded(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def sentences(self, ids: list[int]) -> list[tuple[str, list[int]]]:
        text = self.decoded(ids)
        # A character may take several tokens, and then belongs to the last of them.
        ends = [len(self.decoded(ids[: n + 1]).rstrip("\ufffd")) for n in range(len(ids))]
        owners, spans = grouped(text, list(zip([0, *ends], ends, strict=False)), "sentence")
        if not spans:
            return [(text, list(range(len(ids))))]
        by_sentence = groupby(range(len(ids)), owners.__getitem__)
        return [(text[slice(*spans[owner])], list(places)) for owner, places in by_sentence]

    def _next_logits(self, decoder: Decoder, ids: list[int]) -> Array:
        return self.unembedding.linear(decoder.outputs(ids, 1))[0]

    def _next_token(self, prompt: list[int], word: str, name: str) -> int:
        """Returns the word's id. It is tokenized after a stand-in, since some tokenizers mark the start of a text."""
        last = self.tokenizer.decode(prompt[-1:])[-1:]
        is_word, is_open = is_inside_word("a" + word, 1), not last.strip() or last in OPENERS
        lead = "\n" if is_word and is_open else "a"
        known = plain_tokens(self.tokenizer, lead)[0]
        whole = plain_tokens(self.tokenizer, lead + " " * (is_word and not is_open) + word, within=(0, 0))[0]
        ids = whole[len(known) :] if whole[: len(known)] == known else plain_tokens(self.tokenizer, word)[0]
        if len(ids) != 1:
            raise InputError(
                f"{quoted(word)} is {counted(len(ids), 'token')} for this model, and {option(name)} takes one. "
                f"Give it as {option('answer')}.",
                name,
            )
        if self.tokenizer.id_to_token(ids[0]) == getattr(self.tokenizer.model, "unk_token", None) != word:
            raise InputError(f"{quoted(word)} is not in the model's vocabulary. Name another word.", name)
        return ids[0]
