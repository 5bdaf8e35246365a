"""Threads and float32 change the time, and the results only by rounding."""

import io
import subprocess
import sys
import threading
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
from helpers import COMMAND, SAMPLES, nexplain, sample
from layer_cases import CASES, model_around
from threadpoolctl import threadpool_info, threadpool_limits

import nexplain_cli as nx
from nexplain_cli.methods.blocks import in_parallel

ROWS = np.random.default_rng(2).normal(size=(12, 4))


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_blocks_keep_their_order_and_blas_gets_its_threads_back():
    both_running = threading.Barrier(2, timeout=20)

    def work(number):
        both_running.wait()
        if number == 9:
            raise nx.InputError("nine")
        return number, list(in_parallel(abs, [-1, -2]))

    with threadpool_limits(2):
        before, done = blas_threads(), []
        with pytest.raises(nx.InputError, match="nine"):
            done.extend(in_parallel(work, range(10)))
        assert done == [(number, [1, 2]) for number in range(9)]
        for thread in threading.enumerate():
            if thread.name.startswith("nexplain"):
                thread.join()
        assert blas_threads() == before


def test_an_interrupted_call_gives_the_threads_back_while_its_traceback_is_kept():
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    model, rows = nx.load_model(SAMPLES / "digits/model.yaml"), np.zeros((20_000, 64))
    with threadpool_limits(2):
        before = blas_threads()
        with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps the last one
            nx.dependence(model, rows, feature=model.features[0], grid=[0, 1], target=0, progress=interrupt)
        assert kept.tb
        assert blas_threads() == before


def test_a_thread_that_has_explained_does_not_keep_control_of_blas():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from threadpoolctl import threadpool_info, threadpool_limits
        from nexplain_cli.methods.blocks import in_parallel

        threadpool_limits(2)
        with ThreadPoolExecutor(1) as lasting:
            lasting.submit(lambda: list(in_parallel(abs, range(4)))).result()
            with threadpool_limits(3):
                print({library["num_threads"] for library in threadpool_info()} - {3})
    """
    assert subprocess.check_output([sys.executable, "-c", dedent(script)], text=True).strip() == "set()"


def test_one_thread_is_respected():
    with threadpool_limits(1):
        assert set(in_parallel(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}


@pytest.mark.parametrize(
    "command",
    [
        ["contrib"],
        ["feature-importance"],
        ["feature-importance", "--method", "shapley", "--samples", 4],
        ["example-importance", "--train", SAMPLES / "wine/train.csv"],
        ["example-importance", "--train", SAMPLES / "wine/train.csv", "--method", "influence"],
    ],
)
def test_two_threads_give_what_one_does(monkeypatch, command):
    monkeypatch.setattr("nexplain_cli.methods.blocks.BLOCK_VALUES", 1000)

    def table(threads):
        with threadpool_limits(threads):
            result = nexplain(*command, *sample("wine"), "--label", "cultivar", "--format", "csv")
        return pd.read_csv(io.StringIO(result.out))

    pd.testing.assert_frame_equal(table(2), table(1), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_every_layer_stays_in_float32(name):
    double = model_around(name)
    single = double.in_dtype("float32")
    assert nx.predict(single, ROWS).dtype == np.float32
    for explain in (nx.contrib, nx.feature_importance):
        found, expected = explain(single, ROWS), explain(double, ROWS)
        assert found.passed.all()
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4 * abs(expected.scores).max())


FEATURE_METHODS = ["integrated-gradients", "deeplift", "shapley", "occlusion", "saliency", "permutation"]
EXAMPLE_METHODS = [
    ["knn"],
    ["simplex"],
    ["tracin"],
    *(["influence", "--solver", s] for s in ("exact", "ekfac", "cg")),
]


@pytest.mark.parametrize(
    "command",
    [
        *(["feature-importance", "--target", "predicted", "--method", method] for method in FEATURE_METHODS),
        *(
            ["example-importance", "--train", SAMPLES / "wine/train.csv", "--top", 1, "--method", *rest]
            for rest in EXAMPLE_METHODS
        ),
    ],
    ids=lambda command: command[-1],
)
def test_every_method_in_float32(command):
    def scores(dtype):
        result = nexplain(
            *command, *sample("wine"), "--rows", "0-3", "--label", "cultivar", "--dtype", dtype, "--format", "json"
        )
        assert result.status == 0, result.err
        assert result.json["settings"].get("dtype") == (dtype if dtype == "float32" else None)
        rows = result.json["explanations"]
        return np.array(
            [list(row["scores"].values()) if "scores" in row else row["examples"][0]["score"] for row in rows]
        )

    expected = scores("float64")
    np.testing.assert_allclose(scores("float32"), expected, atol=2e-3 * abs(expected).max())


def test_what_float32_cannot_hold_is_refused(write):
    model = write("m.yaml", "layers: [{weights: [1e30]}]")
    nexplain("contrib", "--weights", model, "--input", "-", "--dtype", "float32", stdin=b"1e30").refused("overflows")
    options = ["--train", SAMPLES / "wine/train.csv", "--label", "cultivar", "--method", "leave-one-out"]
    nexplain("example-importance", *sample("wine"), *options, "--dtype", "float32").refused("float32")


def test_duplicates_share_their_weight_in_float32():
    model, train = (
        nx.load_model(SAMPLES / "digits/model.yaml", dtype="float32"),
        np.random.default_rng(0).random((5001, 64)),
    )
    train[[17, 3000, 5000]] = train[3]
    found = nx.example_importance(model, train[3], train, top=4)
    assert (found.examples.tolist(), found.scores.tolist()) == ([[3, 17, 3000, 5000]], [[0.25] * 4])


@pytest.mark.slow
def test_a_signal_does_not_wait_for_the_blocks_in_hand(write):
    np.save("many.npy", np.random.default_rng(0).random((60_000, 64)))
    options = [*sample("digits"), "--baseline", "many.npy", "--layer", "output"]
    with subprocess.Popen([*COMMAND, "feature-importance", *map(str, options)], stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline().startswith(b"Progress")
            process.terminate()
            assert process.wait(5) == 143
        finally:
            process.kill()
