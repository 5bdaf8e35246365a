"""XGBoost's and LightGBM's own files."""

import io
import subprocess
import sys
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, import_extra, located, reading
from nexplain_cli.readers.models.trees.fitted import model_of
from nexplain_cli.readers.models.weights.bare import Hints

SECONDS, BYTES_A_SECOND = 60, 1 << 20  # that a trial may take
LOADS = {
    "XGBoost": 'Booster(model_file=bytearray(content)).save_raw("json")',
    "LightGBM": "Booster(model_str=content.decode())",
}
# Both libraries start sooner without the others that they can work with.
TRIAL = """
import sys
sys.modules.update(sklearn=None, pandas=None, pyarrow=None, matplotlib=None, dask=None)
sys.path += sys.argv[1:]
content = sys.stdin.buffer.read()
__import__({!r}).{}
"""


def read_trees(path: Path, hints: Hints, library: str) -> Model:
    """A damaged file can crash either library, so a process of its own tries the file first."""
    with reading(path):
        if path.stat().st_size > limits.TREE_BYTES:
            raise InputError(f"is over {limits.TREE_BYTES >> 20} MB, the limit for trees. In Python, give them live.")
        content = path.read_bytes()
    content = content.replace(b"\r\n", b"\n") if library == "LightGBM" else content  # It counts each tree's bytes.
    with located(path):
        hints.refuse()
        module = import_extra(library.lower(), "trees")
        command = [sys.executable, "-P", "-c", TRIAL.format(module.__name__, LOADS[library])]
        command += [str(Path(each).parent) for each in module.__path__]  # Its folder may be on this path alone.
        seconds = SECONDS + len(content) / BYTES_A_SECOND
        try:
            subprocess.run(command, input=content, capture_output=True, check=True, timeout=seconds)
            with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
                fitted = import_module(f"{__package__}.{module.__name__}_models").from_bytes(content)
                row = np.zeros((1, *Schema.numbered((fitted.width,)).shape))  # This refuses too many features.
                if fitted.margin(row).size != fitted.outputs:
                    raise ValueError("its counts disagree")
        except InputError:
            raise
        except (subprocess.SubprocessError, ValueError, TypeError, LookupError, ArithmeticError):
            raise InputError(
                f"is damaged, or is from a later release than {library} {module.__version__}. Save it again with "
                "save_model."
            ) from None
        return model_of(fitted)
