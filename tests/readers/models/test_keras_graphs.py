"""Keras models with several inputs and heads, levels and masks. test_exports.py compares their predictions."""

import pytest
from helpers import nexplain
from test_keras import edited, first_call, layer, model_file, predict, refused

import nexplain_cli as nx


def of_class(description, kind):
    return next(one for one in description["config"]["layers"] if one["class_name"] == kind)


@pytest.mark.parametrize(
    ("case", "heads"),
    [
        ("keras_towers", ["cosine", "rate", "kind"]),
        ("keras_dicts", ["second", "first"]),
        ("keras_vae", ["z_mean", "z_log_var"]),
    ],
)
def test_heads_are_named_and_in_order(case, heads):
    assert [head.name for head in nx.load_model(model_file(case)).heads] == heads


def test_a_head_that_is_left_out_is_said():
    assert "Leaving out the head 'sampling'" in predict(model_file("keras_vae"), "keras_vae").err


def test_an_input_per_column_goes_by_name_or_else_in_order():
    def run(table):
        options = ["--weights", model_file("keras_dicts"), "--input", "-", "--format", "csv"]
        return nexplain("predict", *options, stdin=table).csv

    assert run(b"zeta,alpha\n1,2") == run(b"alpha,zeta\n2,1") == run(b"p,q\n1,2") != run(b"zeta,alpha\n2,1")


def test_a_string_input_has_the_levels_of_all_its_lookups():
    schema = nx.load_model(model_file("keras_lookups")).schema
    plan = schema.categories[schema.columns.index("plan")]
    assert (set(plan.levels), plan.levels[plan.unseen]) == ({"free", "paid", "gold", "", "[UNK]"}, "[UNK]")


@pytest.mark.parametrize("slots", [0, 2])
def test_other_text_is_refused_without_exactly_one_slot(tmp_path, slots):
    def change(description):
        for one in description["config"]["layers"]:
            if one["config"].get("vocabulary") == ["free", "paid"]:
                one["config"]["num_oov_indices"] = slots

    predict(edited(tmp_path, "keras_lookups", change), "keras_lookups").refused("'other'")


@pytest.mark.parametrize("case", ["keras_towers", "h5_v2_towers"])
def test_a_shared_layer_has_one_set_of_parameters(case):
    layers = {}
    for node in nx.load_model(model_file(case)).graph.nodes:
        layers.setdefault(node.name, node.layer)  # its activation comes second
    first, second = (layers[name].weight_views[0] for name in ("tied", "tied.2"))
    assert first.matrix is second.matrix and first.bias is second.bias


def test_attention_is_one_layer_of_its_own_name():
    nodes = nx.load_model(model_file("keras_masked_attention")).written.nodes
    assert [node.layer.kind for node in nodes if node.name == "attend"] == ["attention"]


@pytest.mark.parametrize("kind", ["Multiply", "Maximum"])
def test_a_mask_is_never_ignored(tmp_path, kind):
    path = edited(tmp_path, "keras_unmasked_again", lambda d: of_class(d, "Add").update(class_name=kind))
    refused(path, kind, "masked")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: of_class(d, "Sum")["config"].update(axis=None), "row's own"),
        (lambda d: of_class(d, "Stack")["config"].update(axis=0), "row's own"),
        (lambda d: of_class(d, "Reshape")["config"].update(newshape=[-1, 2]), "batch"),
        (lambda d: of_class(d, "Transpose")["config"].update(axes=[1, 0, 2]), "batch"),
        (lambda d: first_call(d, "get_item")["args"][1].__setitem__(0, 0), "batch"),
    ],
)
def test_operations_across_rows_are_refused(tmp_path, change, words):
    refused(edited(tmp_path, "keras_operators", change), words)


def test_a_stateful_layer_is_refused(tmp_path):
    refused(edited(tmp_path, "keras_recurrent", lambda d: layer(d, "lstm")["config"].update(stateful=True)), "stateful")
