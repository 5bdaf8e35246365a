"""Where the benchmarks find the samples, and where they keep the models that they train."""

import os
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_models"
PEER_SCRIPTS = ROOT / "benchmarks" / "peer_scripts"
CACHE = Path(os.environ.get("NEXPLAIN_BENCHMARKS", Path(tempfile.gettempdir()) / "nexplain-benchmarks"))


def cached(name: str) -> Path:
    """Returns a path that outlasts the run."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return CACHE / name
