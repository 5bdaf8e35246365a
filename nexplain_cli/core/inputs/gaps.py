"""How tables spell a missing value."""

from nexplain_cli.errors import InputError, quoted

# As pandas, R, SQL and spreadsheets write it. Letter case counts, since `none` and `Na` are often real levels.
GAPS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "null", "NULL", "Null", "None"])


def is_gap(text: str) -> bool:
    return text.strip() in GAPS


def no_fill(text: str) -> InputError:
    found = f"{quoted(text.strip())} is a missing value" if text.strip() else "the cell is empty"
    return InputError(
        f"{found}, and the model has no fill for this column. "
        "Give the value that training used under 'fill' in a model file, or remove the row."
    )
