"""Where a framework saves a live model, for the reader of its format."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nexplain_cli.errors import InputError


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Messages do not name its files, which the user never saw."""
    with TemporaryDirectory(prefix="nexplain", ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except InputError as error:
            error.args = (re.sub(rf"{re.escape(folder)}({re.escape(os.sep)}model\.\w+)?: ", "", str(error)),)
            raise
