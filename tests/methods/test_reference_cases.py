"""Commands whose right answers come from other tools: see data/README.md."""

import json
from pathlib import Path

import pytest
from helpers import DATA, nexplain

FOLDER = DATA / "reference"
CASES = {
    f"{file.stem}: {case['name']}": case
    for file in sorted(FOLDER.glob("*.json"))
    for case in json.loads(file.read_text())
}


def leaves(expected, found):
    """Pairs of expected and found values. Keys that the case does not mention are free."""
    if isinstance(expected, dict):
        return [pair for key in expected for pair in leaves(expected[key], found[key])]
    if isinstance(expected, list):
        return [pair for both in zip(expected, found, strict=True) for pair in leaves(*both)]
    return [(expected, found)]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case, monkeypatch):
    monkeypatch.chdir(FOLDER)
    result = nexplain(*case["args"], stdin=Path(case["stdin"]).read_bytes() if "stdin" in case else b"")
    assert result.status == case.get("exit", 0), result.err
    assert all(word in result.err for word in case.get("stderr", []))
    if "expect" in case:
        expected, found = zip(*leaves(case["expect"], result.json), strict=True)
        largest = max((abs(value) for value in expected if isinstance(value, float)), default=0)
        assert found == pytest.approx(expected, abs=case.get("tolerance", 1e-7) * largest + 1e-12)
