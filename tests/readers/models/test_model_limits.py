"""The limits that are easy to miscount, from both sides, at the figures in docs/limits.md."""

import pytest
from helpers import nexplain


def predict(model):
    return nexplain("predict", "--weights", model, "--input", "-", "--format", "csv", stdin=b"3\n")


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "most"), [("identity", 10_000), ("relu", 5_000)])
def test_an_activation_counts_as_a_layer(write, activation, most):
    lines = [
        f"- {{name: n{n + 1}, inputs: {f'n{n}' if n else 'input'}, weights: [[1]], activation: {activation}}}\n"
        for n in range(most + 1)
    ]
    assert predict(write("m.yaml", "layers:\n" + "".join(lines[:-1]))).csv == [{"row": "0", "y": "3.0"}]
    predict(write("m.yaml", "layers:\n" + "".join(lines))).refused("layers", "limit")


def test_eight_files_may_wrap_a_model(write):
    write("0.yaml", "layers: [{weights: [[2]]}]")
    for n in range(9):
        write(f"{n + 1}.yaml", f"from: {n}.yaml")
    assert predict("8.yaml").csv == [{"row": "0", "y": "6.0"}]
    predict("9.yaml").refused("'from'", "more than 8 files")
