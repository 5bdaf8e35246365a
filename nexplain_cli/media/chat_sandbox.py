"""A program that renders one chat template as transformers does. It reads a request as JSON, and writes its reply.

Jinja's sandbox keeps a template from Python's objects, but not from endless loops or huge strings. So this runs in a
process of its own, which can be limited and ended, and it imports nothing of the package.
"""

import json
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _reply(source: str, variables: dict[str, Any], characters: int, memory: int, seconds: int) -> dict[str, str]:
    with suppress(ImportError, ValueError, OSError):  # Not every system has these limits.
        import resource

        resource.setrlimit(resource.RLIMIT_CPU, (2 * seconds, 2 * seconds))  # in case the caller is killed first
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, loopcontrols]
    )
    jinja.filters["tojson"] = _to_json
    jinja.globals |= {"raise_exception": _raise_exception, "strftime_now": datetime.now().strftime}
    text = ""
    try:
        for piece in jinja.from_string(source).generate(variables):
            if len(text := text + piece) > characters:
                return {"problem": f"writes over {characters:,} characters"}
        text.encode()  # Half a character would fail in the tokenizer.
    except MemoryError:
        return {"problem": f"takes over {memory >> 20:,} MB"}
    except TemplateSyntaxError as error:
        return {"problem": f"has a mistake in line {error.lineno} ({error.message!s:.200})"}
    except Exception as error:  # A template can raise whatever its operations do.
        return {"problem": f"fails ({error!s:.200})"}
    return {"text": text}


if __name__ == "__main__":
    json.dump(_reply(**json.load(sys.stdin)), sys.stdout)
