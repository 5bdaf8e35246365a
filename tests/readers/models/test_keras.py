"""The Keras reader's names, older layouts and refusals. test_exports.py compares its predictions with Keras's."""

import io
import json
import shutil
import sys
import zipfile
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import DATA, nexplain

import nexplain_cli as nx
from nexplain_cli.errors import InputError

EXPORTS = DATA / "exports"


def model_file(case):
    return next((EXPORTS / case).glob("model.*"))


def names(path):
    return [stage.name for stage in nx.load_model(path).network.stages]


def predict(path, case):
    return nexplain("predict", "--weights", path, "--input", EXPORTS / case / "input.csv", "--format", "csv")


def edited(folder, case, config=None, weights=None):
    """A copy of an archive, after these functions have changed its JSON and its HDF5 file."""
    with zipfile.ZipFile(model_file(case)) as archive:
        others = {name: archive.read(name) for name in archive.namelist() if name.startswith(("metadata", "assets"))}
        description, stored = json.loads(archive.read("config.json")), io.BytesIO(archive.read("model.weights.h5"))
    if config:
        config(description)
    if weights:
        with h5py.File(stored, "r+") as root:
            weights(root)
    with zipfile.ZipFile(folder / "edited.keras", "w") as archive:
        for name, content in others.items():
            archive.writestr(name, content)
        archive.writestr("config.json", json.dumps(description))
        archive.writestr("model.weights.h5", stored.getvalue())
    return folder / "edited.keras"


def layer(description, name):
    return next(one for one in description["config"]["layers"] if one["config"]["name"] == name)


def refused(path, *words):
    with pytest.raises(InputError) as caught:
        nx.load_model(path)
    assert all(word in str(caught.value) for word in (path.name, *words)), caught.value


@pytest.mark.parametrize(
    ("loss", "task"),
    [
        ("mean_squared_error", "regression"),
        ({"class_name": "SparseCategoricalCrossentropy", "config": {"from_logits": True}}, "classifier"),
        ({"class_name": "BinaryCrossentropy", "config": {"from_logits": True}}, "multilabel"),
        ("cosine_similarity", "encoder"),
    ],
)
def test_the_loss_declares_what_bare_outputs_are(tmp_path, loss, task):
    path = edited(tmp_path, "keras_ops_gelu", lambda description: description.update(compile_config={"loss": loss}))
    assert nx.load_model(path).task == task


def test_only_activation_layers_that_the_user_named_stand_alone():
    assert names(model_file("keras_activations"))[:5] == ["dense", "dense_1", "batch_normalization", "bend", "dense_2"]


@pytest.mark.parametrize("case", ["keras_nested", "h5_nested", "keras_v2_nested", "h5_v2_nested"])
def test_a_nested_model_names_its_last_layer_unless_the_user_did(case):
    found = names(model_file(case))
    assert (found[2], found[-1]) == ("encoder", "rebuilt")
    assert nx.load_model(model_file(case)).task == "autoencoder"


def test_each_call_of_a_layer_has_a_name():
    assert {"twice", "twice.2", "block", "block.2"} <= set(names(model_file("keras_shared")))


def test_names_that_mean_something_else_are_changed(tmp_path):
    def rename(description):
        layer(description, "dense")["config"]["name"] = "input"
        layer(description, "dense_1")["config"]["name"] = "7"

    assert names(edited(tmp_path, "keras_activations", rename))[:2] == ["input.2", "layer_7"]


def test_a_leading_normalization_is_the_scaler():
    scaler = nx.load_model(model_file("keras_conv1d")).medium.scaler
    np.testing.assert_allclose(scaler.mean, [0.5, -1.0] * 12)
    np.testing.assert_allclose(scaler.scale**2, [2.0, 0.5] * 12)


@pytest.mark.parametrize("name", ["activations", "nested", "shared", "squeeze_excite", "v2_nested"])
def test_both_formats_explain_alike(name):
    rows = EXPORTS / f"keras_{name}" / "input.csv"
    archive, legacy = (
        nexplain("contrib", "--weights", model_file(f"{form}_{name}"), "--input", rows, "--format", "csv").csv
        for form in ("keras", "h5")
    )
    assert archive and archive == legacy


@pytest.mark.parametrize("prefix", ["_layer_checkpoint_dependencies/", "layers\\"])
def test_older_group_paths(tmp_path, prefix):
    def move(root):
        for key in list(root["layers"]):
            root.move(f"layers/{key}", prefix + key)

    case = "keras_v2_conv1d"
    assert predict(edited(tmp_path, case, weights=move), case).csv == predict(model_file(case), case).csv


def test_hdf5_under_the_newer_extension(tmp_path):
    shutil.copy(model_file("h5_v2_nested"), tmp_path / "old.keras")
    assert names(tmp_path / "old.keras") == names(model_file("h5_v2_nested"))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("dense_1", {"class_name": "Lambda"}, 'model.export("model.onnx", format="onnx")'),
        ("dense_1", {"class_name": "ConvLSTM1D"}, "'ConvLSTM1D' is not supported"),
        ("dense_1", {"module": None}, "custom class 'Dense'"),
        ("dense_1", {"module": "keras_hub.layers"}, "custom class 'Dense'"),
        ("dense_1", {"lora_rank": 2}, "lora_rank"),
        ("dense_1", {"dtype": {"config": {"name": "int8_from_float32"}}}, "quantised"),
        ("dense_1", {"activation": "sparsemax"}, "'sparsemax'"),
        ("dense_1", {"activation": {"module": "builtins", "class_name": "function", "config": "gelu"}}, "custom"),
        ("dense_1", {"use_bias": False}, "needs 1 array"),
        ("dense_1", {"units": 5}, "damaged"),
        ("layer_normalization", {"rms_scaling": True}, "rms_scaling"),
        ("layer_normalization", {"axis": 0}, "axis"),
    ],
)
def test_a_refusal_names_the_layer(tmp_path, name, change, words):
    def apply(description):
        entry = layer(description, name)
        (entry if change.keys() <= entry.keys() else entry["config"]).update(change)

    path = edited(tmp_path, "keras_functional_add", apply)
    predict(path, "keras_functional_add").refused(f"layer '{name}'", words)


def first_call(description, name):
    return layer(description, name)["inbound_nodes"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.update(class_name="Mine", module=None), "subclassed model 'Mine'"),
        (lambda d: layer(d, "features")["config"].update(batch_shape=[None, None, None]), "no fixed shape"),
        (lambda d: first_call(d, "stem").update(kwargs={"training": True}), "'training'"),
        (lambda d: first_call(d, "stem").update(first_call(d, "dense")), "loop"),
        (lambda d: d["config"].pop("output_layers"), "damaged"),
        (lambda d: d["config"].update(output_layers="x"), "damaged"),
    ],
)
def test_models_that_are_refused(tmp_path, change, words):
    refused(edited(tmp_path, "keras_functional_add", change), words)


def test_deep_nesting_is_refused(tmp_path):
    def nest(description):
        for _ in range(20):
            description["config"] = {"name": "outer", "layers": [dict(description)]}

    refused(edited(tmp_path, "keras_activations", nest), "nested over 16 deep")
    with zipfile.ZipFile(tmp_path / "deep.keras", "w") as archive:
        archive.writestr("config.json", "[" * 200_000)
    refused(tmp_path / "deep.keras", "nested too deeply")


KERNEL = "layers/dense/vars/0"


def virtual(root, other):
    schema = h5py.VirtualLayout((10, 12), "f4")
    schema[:] = h5py.VirtualSource(other, "kernel", (10, 12))
    root.create_virtual_dataset(KERNEL, schema)


@pytest.mark.parametrize(
    ("create", "words"),
    [
        (lambda root, other: root.update({KERNEL: h5py.ExternalLink(other, "kernel")}), "elsewhere"),
        (lambda root, other: root.create_dataset(KERNEL, (10, 12), "f4", external=[(other, 0, 480)]), "elsewhere"),
        (virtual, "elsewhere"),
        (lambda root, _: root.create_dataset(KERNEL, (10**6, 10**6), "f4", chunks=(8, 8)), "the limit is"),
        (lambda root, _: root.create_dataset(KERNEL, data=np.full((10, 12), np.nan)), "NaN"),
        (lambda root, _: root.create_dataset(KERNEL, data="text"), "damaged"),
        (lambda root, _: root.create_group(KERNEL), "damaged"),
    ],
)
def test_weights_that_are_refused(tmp_path, create, words):
    def swap(root):
        del root[KERNEL]
        create(root, str(tmp_path / "other.h5"))

    refused(edited(tmp_path, "keras_functional_add", weights=swap), "layer 'stem'", words)


@pytest.mark.parametrize("case", ["keras_nested", "h5_nested"])
@pytest.mark.parametrize("length", [0, 1000])
def test_a_file_cut_short(tmp_path, case, length):
    path = tmp_path / model_file(case).name
    path.write_bytes(model_file(case).read_bytes()[:length])
    refused(path, "damaged", "model.save")


@pytest.mark.parametrize(("case", "offered"), [("keras_conv1d", True), ("keras_v2_conv1d", False)])
@pytest.mark.parametrize("kind", ["Lambda", "ConvLSTM1D"])
def test_onnx_is_advised_only_for_code_in_keras_3(tmp_path, case, offered, kind):
    path = edited(tmp_path, case, lambda description: description["config"]["layers"][-1].update(class_name=kind))
    result = nexplain("inspect", "--weights", path)
    result.refused(kind)
    assert ("model.onnx" in result.err) == (offered and kind == "Lambda")


def test_a_custom_class_with_a_built_in_name_is_refused_or_else_the_doubt_is_said():
    nexplain("inspect", "--weights", DATA / "custom_relu.h5").refused("custom class 'ReLU'")
    # This subclass of Dense saves exactly what Dense does.
    assert (
        "Keras's own" in nexplain("predict", "--weights", DATA / "custom_dense.h5", "--input", "-", stdin=b"1,2,3").err
    )


@pytest.mark.parametrize(("case", "said"), [("channels_first", True), ("channels_first_oblong", False)])
def test_the_axis_of_a_rescaling_is_said_where_it_is_assumed(case, said):
    result = predict(model_file(f"keras_rescaling_{case}"), f"keras_rescaling_{case}")
    assert (result.status, "channels_first" in result.err) == (0, said)


def test_a_missing_file_or_extra(tmp_path):
    refused(tmp_path / "absent.keras", "cannot be read")
    with mock.patch.dict(sys.modules, h5py=None):
        refused(model_file("keras_nested"), "'keras' extra")
