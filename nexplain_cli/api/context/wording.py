"""Messages name an option as a flag. For a program, this says it as the keyword."""

import re
from collections.abc import Iterable

from nexplain_cli.api.context.context import DEFAULTS
from nexplain_cli.api.context.keywords import RENAMED
from nexplain_cli.choices import EVALUATED_METHODS, FEATURE_METHODS, WORDS

SWITCHES = {"self": "data=None", "header": "header=True", "no_header": "header=False", "trace": "trace=True"}
SWITCHES |= {"no_footer": "footer=False", "keep_order": "keep_order=True"}
VALUES = {**WORDS, "method": (*FEATURE_METHODS, *EVALUATED_METHODS)}
QUOTED = r"(?<!\w)'.*?'(?!\w)"
SHELL_LINE = r"\| nexplain .*"
FLAG = r"(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)(?: (?P<value>'[.,]'|\w+(?:[.-]\w+)*))?"


def in_keywords(message: str, users_texts: Iterable[str] = ()) -> str:
    """What stands in quotes is left alone, and so are `users_texts`, which messages may give without quotes."""
    kept = sorted({text for text in users_texts if "--" in text}, key=len, reverse=True)
    spared = [f"'?{re.escape(text)}'?" for text in kept]
    return re.sub("|".join([*spared, QUOTED, SHELL_LINE, FLAG]), _keyword, message, flags=re.DOTALL)


def _keyword(match: re.Match[str]) -> str:
    key, value = (match["flag"] or "").replace("-", "_"), match["value"] or ""
    if key not in DEFAULTS and key not in SWITCHES:
        return match[0]
    name, rest = RENAMED.get(key, key), f" {value}" if value else ""
    if key in SWITCHES:
        return SWITCHES[key] + rest
    if value.strip("'") in VALUES.get(key, ()):
        return '{}="{}"'.format(name, value.strip("'"))
    return f"{name}={value}" if value.isdecimal() else f"`{name}`{rest}"
