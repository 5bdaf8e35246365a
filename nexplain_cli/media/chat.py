"""A user's message as tokens, within a chat template. What is typed in it never acts as the template's own."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli import limits
from nexplain_cli.core.words import Span
from nexplain_cli.errors import InputError, import_extra, option, quoted
from nexplain_cli.frozen import Frozen

# The template is rendered once, around this message. Its edges show whether the template trims a message, and the rest
# whether it changes one in another way.
EDGE, STAND_IN = "\u2003", 'A "Message" <é>,\n\nwhich  stands in.'


class Chat(NamedTuple):
    """What a template puts around a user's message, up to where the assistant's answer begins."""

    before: str
    after: str
    trims_start: bool = False
    trims_end: bool = False


class ChatTemplate(Frozen):
    """It is rendered when it is first used, so a model with a bad one still serves without it."""

    source: str | None  # None where a model has named templates, and no default among them
    special_tokens: Mapping[str, str]  # by role, such as bos_token

    @cached_property
    def chat(self) -> Chat:
        before, *rest = self._rendered(EDGE + STAND_IN + EDGE).split(STAND_IN)
        if len(rest) != 1:
            raise _refusal("does not give the user's message once, as it is written")
        trims = not before.endswith(EDGE), not rest[0].startswith(EDGE)
        return Chat(before.removesuffix(EDGE), rest[0].removeprefix(EDGE), *trims)

    def encode(self, tokenizer: Any, message: str) -> tuple[list[int], list[Span | None]]:
        """Returns the prompt's ids, and where each token lies in the message: None for the template's own."""
        before, after, trims_start, trims_end = self.chat
        first = len(message) - len(message.lstrip()) if trims_start else 0
        kept = message[first:].rstrip() if trims_end else message[first:]
        start, end = len(before), len(before) + len(kept)
        ids, spans = plain_tokens(tokenizer, before + kept + after, within=(start, end), template=self.source or "")
        inside = (span and (max(span[0], start), min(span[1], end)) for span in spans)
        shift = first - start
        return ids, [(span[0] + shift, span[1] + shift) if span and span[0] < span[1] else None for span in inside]

    def _rendered(self, message: str) -> str:
        if self.source is None:
            raise _refusal("is one of several, none of which is named 'default'")
        import_extra("jinja2", "text")
        given = {"messages": [{"role": "user", "content": message}], "tools": None, "documents": None}
        request = {
            "source": self.source,
            "variables": {**self.special_tokens, **given, "add_generation_prompt": True},
            "characters": limits.CHAT_CHARACTERS,
            "memory": limits.CHAT_BYTES,
            "seconds": limits.CHAT_SECONDS,
        }
        return _in_sandbox(json.dumps(request))


@lru_cache(16)
def _in_sandbox(request: str) -> str:
    command = [sys.executable, "-P", str(Path(__file__).with_name("chat_sandbox.py"))]
    try:
        done = subprocess.run(command, input=request.encode(), capture_output=True, timeout=limits.CHAT_SECONDS)
        reply = json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        raise _refusal(f"does not end within {limits.CHAT_SECONDS} s") from None
    except (OSError, ValueError):
        raise _refusal("could not be rendered, since the process for that failed") from None
    if "problem" in reply:
        raise _refusal(reply["problem"])
    return reply["text"]


def _refusal(problem: str) -> InputError:
    return InputError(f"the model's chat template {problem}. Correct it, or do without it: {option('chat', False)}.")


def plain_tokens(
    tokenizer: Any, text: str, special: bool = False, within: Span | None = None, template: str = ""
) -> tuple[list[int], list[Span | None]]:
    """Returns the text's ids, and where each token lies: None for those that the tokenizer adds, with `special`.

    A special token that is typed `within` these characters, by default all, is spelt out as ordinary text. So is any
    other added token that the `template` uses, such as <think>.
    """
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{quoted(ascii(text)[1:-1])} holds bytes that are not UTF-8 text. Convert it to UTF-8.")
    encoding, (first, last) = tokenizer.encode(text, add_special_tokens=special), within or (0, len(text))
    assert not encoding.overflowing, "a prompt's tokenizer must not cut it"
    added, unknown = tokenizer.get_added_tokens_decoder(), getattr(tokenizer.model, "unk_token", None)
    controls = {
        n for n, each in added.items() if each.content != unknown and (each.special or each.content in template)
    }
    ids, spans = list[int](), list[Span | None]()
    for number, source, (start, end) in zip(encoding.ids, encoding.sequence_ids, encoding.offsets, strict=True):
        is_typed = source is not None and number in controls and text[max(start, first) : min(end, last)].strip()
        own = _spelt(tokenizer, text[start:end], controls) if is_typed else [number]
        ids += own
        spans += [None if source is None else (start, end)] * len(own)
    return ids, spans


def _spelt(tokenizer: Any, text: str, controls: set[int]) -> list[int]:
    """Returns the ids that the text has where no token is added to the vocabulary."""
    bare = type(tokenizer)(tokenizer.model)
    for step in ("normalizer", "pre_tokenizer"):
        if getattr(tokenizer, step) is not None:
            setattr(bare, step, getattr(tokenizer, step))
    ids = bare.encode(text).ids
    if controls.isdisjoint(ids):
        return ids
    # Some vocabularies hold their special tokens as words too.
    return [number for letter in text for number in bare.encode(letter).ids if number not in controls]
