"""Users' names and ids as text that no terminal or spreadsheet will act on."""

import re

# Control characters, line separators, the marks that reverse reading order, and halves of characters.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
PLAIN_NUMBER = re.compile(r"[-+][0-9]*\.?[0-9]+")
NEEDS_CARE = re.compile(r'^\s*[=+\-@]|[",;]|' + UNPRINTABLE.pattern)


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, width: int, mark: str = "…") -> str:
    """In the middle, since long names often differ only at their end."""
    text = printable(text)
    return text if len(text) <= width else text[: width - width // 2 - 1] + mark + text[-(width // 2) :]


def csv_cell(text: str) -> str:
    if not NEEDS_CARE.search(text):
        return text
    text = printable(text)
    if text.lstrip()[:1] in "=+-@" and not PLAIN_NUMBER.fullmatch(text):
        text = "'" + text
    # Spreadsheets in many countries split on semicolons, so one must not start a new cell.
    text = re.sub(r";(?=[\s\"]*[=+\-@])", ";'", text)
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text
