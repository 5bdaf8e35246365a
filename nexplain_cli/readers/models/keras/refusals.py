"""What the Keras reader says when it cannot go on."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from nexplain_cli.errors import InputError, refusing

SAVE = 'model.save("model.keras")'
EXPORT = 'Code that only adds, multiplies and reshapes can also go through model.export("model.onnx", format="onnx")'
REBUILD = "Rebuild the model from built-in layers, and copy its weights with set_weights."
MISREAD = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
UNREADABLE = (EOFError, OSError, zipfile.BadZipFile, zlib.error)


def unsupported(what: str) -> InputError:
    return InputError(f"{what} is not supported. Build the model without it, or save only the part before it.")


def holds_code(what: str) -> InputError:
    return InputError(f"{what} is Python code, which is never run. {REBUILD}")


@contextmanager
def saved_by(version: object) -> Iterator[None]:
    """Adds the way out that only Keras 3 has."""
    try:
        yield
    except InputError as error:
        if str(error).endswith(REBUILD) and str(version).startswith("3"):
            raise InputError(f"{error} {EXPORT}") from None
        raise


def undamaged() -> AbstractContextManager[None]:
    """Any part of the file can be missing or of the wrong type, and the remedy is always the same."""

    def message(error: Exception) -> str:
        detail = " ".join(f"missing {error}".split() if isinstance(error, KeyError) else str(error).split())
        return f"is damaged or not as Keras writes it ({detail[:150]}). Save it again: {SAVE}"

    return refusing(MISREAD + UNREADABLE, message)
