"""The losses without labels as users meet them: the model file's `variational`, the views' files, and refusals."""

import numpy as np
import pytest
from helpers import SAMPLES, nexplain
from text_models import text_model

import nexplain_cli as nx

VAE = """
layers:
  - {name: hidden, weights: [[1, 0], [0.5, -1], [0, 2]], activation: tanh}
  - {name: logvar, weights: [[0.2, 0], [0, -0.4]]}
  - {name: mu, inputs: hidden, weights: [[1, 0.5], [-1, 1]]}
  - {name: rebuilt, weights: [[1, 0, 1], [0, 1, -1]]}
variational: {reconstruction: rebuilt, mean: mu, log_variance: logvar}
"""
ROWS = np.array([[1, 0, 0.5], [0, 1, 0.2], [0.3, 0.3, 1], [1, 1, 0]])
MEANS = (HIDDEN := np.tanh(ROWS @ [[1, 0], [0.5, -1], [0, 2]])) @ [[1, 0.5], [-1, 1]]


def table(rows, ids="wxyz"):
    return "key,a,b,c\n" + "".join(f"{key},{','.join(map(str, row))}\n" for key, row in zip(ids, rows, strict=False))


@pytest.fixture
def run(write):
    write("vae.yaml", VAE)
    write("encoder.yaml", "weights: [[[1, 0], [0.5, -1], [0, 2]]]")
    write("rows.csv", table(ROWS))
    write("views.csv", table(ROWS + 0.1))

    def run(weights, *options, method="influence"):
        tables = ["--input", "rows.csv", "--train", "rows.csv", "--id", "key", "--format", "json"]
        return nexplain("example-importance", "--weights", weights, *tables, "--method", method, *options)

    return run


PAIRS = ["--views", "views.csv", "--train-views", "views.csv"]


def test_a_variational_model_is_an_autoencoder_whose_representation_is_the_mean(run):
    done = run("vae.yaml", "--beta", 3)
    spread, error = HIDDEN * [0.2, -0.4], MEANS @ [[1, 0, 1], [0, 1, -1]] - ROWS
    losses = (error**2).sum(axis=1) + 1.5 * (MEANS**2 + np.exp(spread) - 1 - spread).sum(axis=1)
    np.testing.assert_allclose([each["loss"] for each in done.json["explanations"]], losses)
    wanted = {"task": "autoencoder", "loss": "elbo", "beta": 3, "layer": "mu", "parameter_count": 10}
    assert wanted.items() <= done.json["settings"].items()
    assert "Of the heads" not in done.err
    np.testing.assert_allclose(nx.feature_importance("vae.yaml", ROWS).values, (MEANS**2).sum(axis=1))


def test_the_reconstruction_comes_first_and_survives_convert(run, write):
    write("plain.yaml", VAE.replace(VAE.splitlines()[-1], "heads: [logvar, mu, rebuilt]"))
    write("wrapper.yaml", f"from: plain.yaml\n{VAE.splitlines()[-1]}")
    assert nexplain("convert", "--weights", "wrapper.yaml", "--output", "copy.yaml").status == 0
    for name in ("wrapper.yaml", "copy.yaml"):
        assert run(name).json["explanations"] == run("vae.yaml").json["explanations"]
    assert run("vae.yaml", "--parameters", "last").json["settings"]["parameter_count"] == 6


def test_a_sigmoid_is_seen_through_a_reshape_and_refuses_values_that_it_cannot_rebuild(run, write):
    ending = "-1]], activation: sigmoid}\n  - {name: shaped, type: reshape, shape: [3, 1]}"
    write("binary.yaml", VAE.replace("-1]]}", ending).replace("reconstruction: rebuilt", "reconstruction: shaped"))
    assert run("binary.yaml").json["settings"]["reconstruction"] == "cross-entropy"
    run("binary.yaml", "--set", "a=255").refused("row 0", "from 0 to 1")


@pytest.mark.parametrize(
    ("roles", "words"),
    [
        ("{reconstruction: rebuilt, mean: mu}", ["log_variance"]),
        ("{reconstruction: rebuilt, mean: mu, log_variance: mu}", ["three different"]),
        ("{reconstruction: rebuilt, mean: mean, log_variance: logvar}", ["'mean'", "logvar"]),
        ("{reconstruction: mu, mean: rebuilt, log_variance: logvar}", ["3 values", "has 2"]),
    ],
)
def test_heads_that_make_no_variational_model_are_refused(run, write, roles, words):
    write("bad.yaml", f"from: vae.yaml\nvariational: {roles}")
    run("bad.yaml").refused("bad.yaml", *words)


def test_what_a_loss_leaves_out_is_said(run):
    done = run("encoder.yaml", *PAIRS)
    assert (done.json["settings"]["loss"], done.err.count("as a negative")) == ("contrastive", 1)


def test_views_follow_rows_and_set(run, write):
    every = run("encoder.yaml", *PAIRS, "--set", "c=2", method="tracin").json["explanations"]
    changed = {"views": ((ROWS + 0.1) * [1, 1, 0] + [0, 0, 2])[2:3], "train_views": ROWS + 0.1}
    wanted = nx.example_importance("encoder.yaml", [[0.3, 0.3, 2]], ROWS, method="tracin", **changed)
    one = run("encoder.yaml", *PAIRS, "--set", "c=2", "--rows", 2, method="tracin").json["explanations"]
    for found in (every[2], one[0]):
        np.testing.assert_allclose([each["score"] for each in found["examples"]], wanted.scores[0])


def test_refusals(run, write):
    run("encoder.yaml", "--loss", "elbo").refused("variational:")
    run("vae.yaml", "--beta", -1).refused("--beta", "0 or more")
    run("vae.yaml", "--loss", "mse", "--beta", 2).refused("--beta", "elbo")
    run("encoder.yaml", "--loss", "contrastive").refused("--train-views")
    run("encoder.yaml", *PAIRS[2:]).refused("Give --views")
    run("encoder.yaml", *PAIRS, "--temperature", 0).refused("--temperature")
    run("encoder.yaml", *PAIRS, method="leave-one-out").refused("not defined", "negative")
    run("encoder.yaml", *PAIRS, "--output", "views.csv").refused("views.csv")
    run(write("one.yaml", "weights: [[1, 2, 3]]"), *PAIRS).refused("two or more")
    write("views.csv", table(ROWS[:3]))
    run("encoder.yaml", *PAIRS).refused("views.csv", "3 rows", "has 4")
    write("views.csv", table(ROWS, "xwyz"))
    run("encoder.yaml", *PAIRS).refused("another order")
    write("views.csv", table(ROWS * [[1], [1], [1.7e308], [1]]))
    run("encoder.yaml", *PAIRS).refused("second view", "row 2 overflows")


def test_evaluate_ranks_by_a_contrastive_loss_and_says_its_limit_once():
    rows, said = np.loadtxt(SAMPLES / "wine/train.csv", str, delimiter=",", skiprows=1), []
    values, labels = rows[:, :-1].astype(float), rows[:, -1]
    found = nx.evaluate(
        SAMPLES / "wine/model.yaml", values, train=values, labels=labels, train_labels=labels, views=1.02 * values,
        train_views=1.02 * values, method=["influence", "tracin"], notify=said.append,
    )  # fmt: skip
    assert [result["most"] > result["chance"] for result in found.results] == [True, True]
    assert sum("as a negative" in notice for notice in said) == 1


def test_texts_of_any_length_are_paired(tmp_path):
    model, texts = text_model(tmp_path), ["a good film", "bad", "not a good film at all", "good"]
    views = ["good film", "a bad film", "not good", "a good film"]
    found = nx.example_importance(model, texts, texts, method="tracin", views=views, train_views=views)
    first, second = (
        each / np.linalg.norm(each, axis=1)[:, None] for each in (nx.predict(model, texts), nx.predict(model, views))
    )
    logits = 2 * np.where(np.eye(4), np.vecdot(first, second), first @ first.T)
    np.testing.assert_allclose(found.losses, np.log(np.exp(logits).sum(axis=1)) - logits.diagonal())


def test_a_contrastive_suspect_has_no_prediction(run):
    options = {"train_views": ROWS + 0.1, "train_labels": list("abab")}
    found = nx.example_importance("encoder.yaml", None, ROWS, **options, checkpoints=["encoder.yaml"], damping="auto")
    assert (found.predictions, sorted(found.labels)) == (None, list("aabb"))
