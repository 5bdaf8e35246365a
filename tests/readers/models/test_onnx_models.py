"""What is read from whole models: their embeddings, masks, heads, noise and tied weights."""

import numpy as np
import pytest
from helpers import DATA, nexplain
from onnx_graphs import build, loaded, op, weights

from nexplain_cli import convert, load_model, predict
from nexplain_cli.errors import InputError

DENSE = op("MatMul", "x", weights(4, 3))


def exported(name):
    return load_model(DATA / "exports" / f"onnx_{name}" / "model.onnx")


def kinds(model):
    return [layer.kind for layer in model.graph.layers]


def matrices(model):
    return {view.matrix for layer in model.graph.layers for view in layer.weight_views}


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("tabular_legacy", {0: range(4), 1: range(4)}),
        ("tabular_keras", {0: range(5)}),
        ("tokenised_dynamo", {0: range(8), 1: range(4)}),  # one table, with an offset for the second column
        ("columns_legacy", {0: range(4), 1: range(3)}),  # the third integer is a number
    ],
)
def test_indices_know_their_range_and_are_scored(name, ranges):
    schema = exported(name).schema
    assert (schema.index_ranges, schema.reported) == (ranges, schema.columns)


def test_inputs_of_one_value_are_found_by_name(write):
    model = DATA / "exports/onnx_columns_legacy/model.onnx"
    tables = ["user,kind,count\n1,2,7\n", "count,user,kind\n7,1,2\n", "a,b,c\n1,2,7\n"]
    first, *others = (nexplain("predict", "--weights", model, "--input", write("t.csv", text)) for text in tables)
    assert first.status == 0
    assert [other.out for other in others] == [first.out] * 2


@pytest.mark.parametrize("name", ["padded_legacy", "padded_dynamo"])
def test_a_padding_mask_is_held(name):
    assert exported(name).schema.aux_inputs == set(range(5, 10))


@pytest.mark.parametrize("name", ["tied_legacy", "tied_dynamo"])
def test_a_tied_matrix_is_one_parameter(name):
    model = exported(name)
    assert (kinds(model), len(matrices(model))) == (["dense", "tanh", "dense"], 1)


def test_equal_matrices_under_two_names_are_not_tied(tmp_path):
    twice = op("MatMul", op("Tanh", op("MatMul", "x", weights(4, 4))), weights(4, 4))
    assert len(matrices(loaded(build(twice), tmp_path))) == 2


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_cosines_are_products_of_l2_norms(exporter):
    assert kinds(load_model(DATA / f"onnx/cosine_{exporter}.onnx")).count("l2_norm") == 4


def test_rms_norm_is_recognised_when_spelled_out():
    assert kinds(exported("causal_dynamo")).count("rms_norm") == 2


def test_a_vae_has_three_heads_and_no_noise():
    model = exported("vae_legacy")
    assert (len(model.predicted_heads), kinds(model).count("exp")) == (3, 0)
    assert "held at its mean" in model.assumptions[0]


def test_separate_outputs_are_heads_in_order(tmp_path):
    model, x = loaded(build([DENSE, op("Tanh", "x"), op("Greater", DENSE, 0.0)]), tmp_path), weights(2, 4)
    np.testing.assert_allclose(predict(model, x), np.hstack([x @ weights(4, 3), np.tanh(x)]), rtol=1e-5)


def test_an_output_on_the_way_to_another_is_a_head_that_changes_no_layer(tmp_path):
    model, x = loaded(build([DENSE, op("Softmax", DENSE)]), tmp_path), weights(2, 4)
    assert ([head.intermediate for head in model.heads], len(model.graph.stages)) == ([False, True], 1)
    np.testing.assert_allclose(predict(model, x).sum(axis=1), 1)
    np.testing.assert_allclose(predict(model.choose_head(1), x), x @ weights(4, 3), rtol=1e-5)


def test_outputs_on_the_way_to_another_survive_float32_and_convert(tmp_path):
    logits, x = op("MatMul", hidden := op("Tanh", DENSE), weights(3, 2)), weights(2, 4)
    model = loaded(build([hidden, logits, op("Softmax", logits)]), tmp_path)
    np.testing.assert_allclose(predict(model, x, dtype="float32"), predict(model, x), rtol=1e-5)
    copy = load_model(convert(model, tmp_path / "copy.yaml")[0])
    assert len(copy.heads) == 2  # a file cannot name the logits
    np.testing.assert_allclose(predict(copy, x, head=1), np.tanh(x @ weights(4, 3)), rtol=1e-5)


def test_an_output_must_have_its_rows_first(tmp_path):
    with pytest.raises(InputError, match="output 'v1_0' mixes the rows"):
        loaded(build(op("Transpose", DENSE)), tmp_path)
