"""`load_result`: what `save` or a command wrote as JSON."""

import os
from typing import Any

from nexplain_cli.api.results.attributions import Attributions
from nexplain_cli.api.results.decisions import Counterfactuals, Dependence
from nexplain_cli.api.results.examples import ExampleScores
from nexplain_cli.api.results.findings import CheckReport, Evaluation
from nexplain_cli.api.results.result import Origin, published
from nexplain_cli.options.kinds import FILE
from nexplain_cli.readers.saved.results import read_result

PUBLIC = (Attributions, ExampleScores, Dependence, Counterfactuals, CheckReport, Evaluation)


def load_result(path: str | os.PathLike[str]) -> Any:
    """Read a JSON file of any command's result, as the object that the command's function returns."""
    result, digests = read_result(FILE.accept("path", path))
    return published(next(kind for kind in PUBLIC if issubclass(kind, type(result))), result, origin=Origin(digests))
