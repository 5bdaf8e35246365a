"""Live models of PyTorch, Keras and transformers, against those libraries' own numbers."""

import copy
import gc
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from hub_models import BERT, SIZES, WORDS

import nexplain_cli as nx

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
ROWS = np.random.default_rng(0).normal(size=(40, 4))
TEXTS = ["The acting was good", "bad plot, badly"]


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def keras():
    os.environ.setdefault("KERAS_BACKEND", "jax")
    module = pytest.importorskip("keras")
    module.utils.set_random_seed(0)
    return module


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def module_of(torch, forward, **parts):
    module = type("Net", (torch.nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def test_a_module_is_explained_and_left_as_it_was(torch, capfd):
    nn = torch.nn
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 1))
    module(rows := torch.tensor(ROWS).float())
    module[2].eval()
    before, state = copy.deepcopy(module), torch.get_rng_state()
    result = nx.feature_importance(
        module, pd.DataFrame(ROWS, columns=list("abcd")), method="input-x-gradient", target=0
    )
    assert [each.training for each in module] == [True, True, False, True, True] and module.training
    assert all(map(torch.equal, module.state_dict().values(), before.state_dict().values()))
    assert torch.equal(state, torch.get_rng_state()) and capfd.readouterr() == ("", "")
    before.eval()(rows.requires_grad_()).sum().backward()
    np.testing.assert_allclose(result.scores, rows.grad * ROWS, atol=1e-6)
    assert result.features == tuple("abcd")


def cases(torch):
    nn, numbers, ids = torch.nn, torch.randn(5, 6, 3), torch.randint(9, (5, 6))
    normed = nn.utils.weight_norm(nn.Linear(3, 2))
    return {
        "image": (
            nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)),
            torch.randn(5, 2, 4, 4),
        ),
        "recurrent": (
            module_of(torch, lambda self, x: self.lstm(x)[0][:, -1], lstm=nn.LSTM(3, 2, batch_first=True)),
            numbers,
        ),
        "attention": (nn.TransformerEncoderLayer(3, 1, 4, batch_first=True), numbers),
        "indices": (nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(12, 1), nn.Flatten(0)), ids),
        "celu": (nn.Sequential(nn.Linear(3, 2), nn.CELU(0.5)), numbers[:, 0]),
        "fills_gaps": (
            module_of(torch, lambda self, x: self.last(x.nan_to_num(2.0)), last=nn.Linear(3, 2)),
            numbers[:, 0].where(numbers[:, 1] > 0, torch.nan),
        ),
        "double": (nn.Linear(3, 2).double(), numbers[:, 0].double()),
        "weight_norm": (normed, numbers[:, 0]),
        "scripted": (torch.jit.script(nn.Sequential(nn.Linear(3, 2), nn.GELU())), numbers[:, 0]),
        "checks_its_shape": (
            module_of(torch, lambda self, x: self.last(x) if x.shape[1] == 3 else x, last=nn.Linear(3, 2)),
            numbers[:, 0],
        ),
    }


@pytest.mark.parametrize(
    "name",
    [
        "image",
        "recurrent",
        "attention",
        "indices",
        "celu",
        "fills_gaps",
        "double",
        "weight_norm",
        "scripted",
        "checks_its_shape",
    ],
)
def test_modules_predict_as_themselves(torch, name):
    module, rows = cases(torch)[name]
    expected = module.eval()(rows).detach().reshape(5, -1)
    np.testing.assert_allclose(nx.predict(module, rows.numpy()), expected, atol=1e-5)
    np.testing.assert_allclose(nx.predict(nx.load_model(module, example=rows[0]), rows.numpy()), expected, atol=1e-5)


def test_a_module_of_several_arguments_and_outputs(torch):
    def forward(self, size, kind):
        hidden = self.last(size) + self.table(kind)
        return {"risk": hidden.sum(1), "class": hidden.softmax(1)}

    module = module_of(torch, forward, last=torch.nn.Linear(4, 2), table=torch.nn.Embedding(3, 2))
    size, kind = torch.tensor(ROWS).float(), torch.arange(40) % 3
    for example in [(size, kind), {"kind": kind, "size": size}]:
        model = nx.load_model(module, example=example, head="class")
        np.testing.assert_allclose(
            nx.predict(model, np.c_[ROWS, kind]), module(size, kind)["class"].detach(), atol=1e-6
        )


@pytest.mark.parametrize("form", [tuple, list, lambda parts: {"kind": parts[1], "size": parts[0]}])
def test_data_may_be_a_tensor_for_each_argument(torch, form):
    parts = {"last": torch.nn.Linear(4, 1), "table": torch.nn.Embedding(3, 1)}
    module = module_of(torch, lambda self, size, kind: self.last(size) + self.table(kind), **parts)
    size, kind = torch.tensor(ROWS).float(), torch.arange(40) % 3
    result = nx.explain(module, form([size, kind]), baseline=form([size[:1], kind[:1]]), target=torch.tensor(0))
    expected = torch.cat([(size - size[0]) * module.last.weight, module.table(kind) - module.table(kind[:1])], 1)
    np.testing.assert_allclose(result.scores, expected.detach(), atol=1e-6)


def test_a_frame_for_each_argument_keeps_its_names_and_its_index(torch):
    parts = {"last": torch.nn.Linear(4, 1), "table": torch.nn.Embedding(3, 1)}
    module = module_of(torch, lambda self, size, kind: self.last(size) + self.table(kind[:, 0]), **parts)
    frame = pd.DataFrame(ROWS, range(140, 100, -1), list("dcba")).assign(kind=np.arange(40) % 3)
    scores = nx.explain(module, (frame[list("dcba")], frame[["kind"]])).to_frame()
    expected = (frame - frame.mean())[list("dcba")] * module.last.weight.detach().numpy()[0]
    pd.testing.assert_frame_equal(scores.drop(columns="kind"), expected, atol=1e-6)


def test_rows_may_be_sparse_or_have_gradients(torch):
    module, rows = torch.nn.Linear(4, 1), torch.tensor(ROWS).float().requires_grad_()
    for data in (list(rows), rows.to_sparse()):
        np.testing.assert_allclose(nx.predict(module, data), module(rows).detach(), atol=1e-6)


def test_a_dictionary_of_tensors_may_be_keywords_or_one_argument(torch):
    batch = {"extra": torch.tensor(ROWS[:, :1]).float(), "x": torch.tensor(ROWS).float()}
    expected = ((last := torch.nn.Linear(4, 1))(batch["x"]) + batch["extra"]).detach()
    for forward in (
        lambda self, x, mask=None, extra=None: self.last(x) + extra,
        lambda self, batch: self.last(batch["x"]) + batch["extra"],
    ):
        np.testing.assert_allclose(nx.predict(module_of(torch, forward, last=last), batch), expected, atol=1e-6)


def test_an_encoder_that_skips_padding_is_explained_as_it_trains_with_a_warning(torch):
    nn, ids = torch.nn, torch.tensor([[3, 1, 2, 0], [4, 2, 0, 0], [1, 1, 3, 4]])
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1)
    module = module_of(
        torch,
        lambda self, x: self.encoder(self.words(x), src_key_padding_mask=x == 0).mean(1),
        encoder=encoder,
        words=nn.Embedding(5, 4),
    )
    with pytest.warns(nx.ExplanationWarning, match="zeroes padded steps"):
        ours = nx.predict(module, ids)
    np.testing.assert_allclose(ours, module.eval()(ids).detach(), atol=1e-5)
    assert encoder.use_nested_tensor


def test_columns_go_to_the_arguments_of_their_names(torch):
    module = module_of(torch, lambda self, age, debt: (2 * age - debt * debt)[:, None])
    frame = pd.DataFrame(ROWS[:, :2], columns=["debt", "age"])
    np.testing.assert_allclose(nx.predict(module, frame)[:, 0], 2 * frame.age - frame.debt**2, atol=1e-6)


def test_outputs_that_may_be_logits_get_a_warning(torch):
    module = torch.nn.Linear(4, 3)
    with pytest.warns(nx.ExplanationWarning, match='pass task="classifier"'):
        nx.explain(module, ROWS)
    chosen = nx.explain(module, ROWS, task="classifier").values
    logits = module(torch.tensor(ROWS).float()).detach()
    np.testing.assert_allclose(chosen, logits.max(1).values - logits.mean(1), atol=1e-6)


def test_pillow_images_reach_a_module_at_their_own_size(torch):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 6, 5, 3), np.uint8)
    images = list(map(pytest.importorskip("PIL.Image").fromarray, pixels))
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 3), torch.nn.Flatten(), torch.nn.Linear(12, 1))
    ours = nx.predict(module, images, pixels="0-1")
    np.testing.assert_allclose(ours, module(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).detach(), atol=1e-6)
    with pytest.raises(nx.InputError, match="differ in size"):
        nx.predict(module, [images[0], images[1].resize((9, 9))])


def test_a_module_of_windows_takes_a_long_table(torch):
    module, _ = cases(torch)["recurrent"]
    ours = nx.predict(module, pd.DataFrame(ROWS[:8, :3], columns=list("abc")), window=6)
    np.testing.assert_allclose(ours[2], module(torch.tensor(ROWS[None, 2:8, :3]).float())[0].detach(), atol=1e-6)


def test_checkpoints_may_be_live(torch):
    module, earlier = (
        torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1)) for _ in range(2)
    )
    options = {"method": "tracin", "labels": ROWS[:2, 0], "train_labels": ROWS[:, 0]}
    live = nx.example_importance(module, ROWS[:2], ROWS, checkpoints=[earlier], **options)
    loaded = nx.example_importance(
        module, ROWS[:2], ROWS, checkpoints=[nx.load_model(earlier, example=ROWS)], **options
    )
    np.testing.assert_array_equal(live.scores, loaded.scores)


def test_a_module_that_exports_as_something_else_is_refused(torch):
    module = module_of(
        torch,
        lambda self, x: self.last(x) * (1 if torch.onnx.is_in_onnx_export() else 1.01),
        last=torch.nn.Linear(4, 1),
    )
    with pytest.raises(nx.InputError, match=r"Net cannot be converted: its conversion differs.*black box"):
        nx.predict(module, ROWS)


def test_a_branch_on_the_data_is_refused_and_serves_as_a_black_box(torch):
    module = module_of(
        torch, lambda self, x: self.last(x) if x.max() < 99 else -self.last(x), last=torch.nn.Linear(4, 1)
    )
    with pytest.raises(nx.InputError, match=r"could not export it.*black_box=True"):
        nx.predict(module, ROWS)
    rows = torch.tensor(ROWS).float()
    result = nx.feature_importance(module.forward, rows, method="shapley", target=0, baseline="zero")
    np.testing.assert_allclose(result.scores, (rows * module.last.weight).detach(), atol=1e-6)
    assert result.passed.all()


def test_an_old_pytorch_is_refused_by_its_version(torch, monkeypatch):
    plain, version = torch.nn.Linear(4, 1), torch.torch_version.TorchVersion
    monkeypatch.setattr(torch, "__version__", version("2.8.0+cpu"))
    assert nx.predict(plain, ROWS).shape == (len(ROWS), 1)
    with pytest.raises(nx.InputError, match=r"needs PyTorch 2\.9 or later"):
        nx.predict(module_of(torch, lambda self, x: self.last(x if x.max() < 99 else -x), last=plain), ROWS)
    monkeypatch.setattr(torch, "__version__", version("2.4.1"))
    with pytest.raises(nx.InputError, match=r"needs PyTorch 2\.5 or later, and this is 2\.4\.1"):
        nx.predict(plain, ROWS)


def test_a_module_needs_rows_that_it_takes(torch):
    with pytest.raises(nx.InputError, match=r"example=rows\)\.$"):
        nx.load_model(torch.nn.Linear(4, 1))
    with pytest.raises(nx.InputError, match=r"does not run on data of shape \[40, 4\] \(RuntimeError"):
        nx.predict(torch.nn.Linear(3, 1), ROWS)


def test_a_keras_model_with_named_inputs_and_heads(keras):
    inputs = {"size": keras.Input((1,), name="size"), "kind": keras.Input((1,), dtype="int32", name="kind")}
    kind = keras.layers.Flatten()(keras.layers.Embedding(3, 2)(inputs["kind"]))
    hidden = keras.layers.Dropout(0.5)(keras.layers.concatenate([inputs["size"], kind]))
    live = keras.Model(
        inputs, {"risk": keras.layers.Dense(1)(hidden), "odds": keras.layers.Dense(1, "sigmoid")(hidden)}
    )
    frame = pd.DataFrame({"size": ROWS[:, 0], "kind": np.arange(40) % 3})
    expected = live({name: frame[[name]].to_numpy() for name in frame})
    for model in (live, nx.load_model(live)):
        np.testing.assert_allclose(nx.predict(model, frame, head="odds"), expected["odds"], atol=1e-6)


def test_a_keras_model_takes_its_own_list_or_dictionary_of_arrays(keras):
    wide, narrow = keras.Input((3,), name="first"), keras.Input((1,), name="second")
    output = keras.layers.Dense(1)(keras.layers.concatenate([wide, narrow]))
    for inputs, data in [
        ([narrow, wide], [ROWS[:, 3:], ROWS[:, :3]]),
        ({"z": wide, "a": narrow}, {"z": ROWS[:, :3], "a": ROWS[:, 3:]}),
    ]:
        live = keras.Model(inputs, output)
        np.testing.assert_allclose(nx.predict(live, data), live(data), atol=1e-6)


def test_a_keras_model_takes_its_names_from_the_example(keras):
    live, frame = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]), pd.DataFrame(ROWS, columns=list("abcd"))
    np.testing.assert_allclose(
        nx.predict(nx.load_model(live, example=frame), frame[list("dcba")]), live(ROWS), atol=1e-6
    )


def test_a_keras_model_of_any_length_outlives_its_file(keras):
    live = keras.Sequential([keras.Input((None, 4)), keras.layers.Conv1D(2, 2), keras.layers.GlobalMaxPooling1D()])
    model, rows = pickle.loads(pickle.dumps(nx.load_model(live))), ROWS.reshape(8, 5, 4)
    np.testing.assert_allclose(nx.predict(model, rows), live(rows), atol=1e-6)


def test_keras_models_that_are_more_than_their_file_are_refused(keras):
    with pytest.raises(nx.InputError, match=r"Sequential cannot be converted: layer .*Lambda.*black box"):
        nx.predict(keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x * x)]), ROWS)
    live = keras.Sequential([keras.Input((4,)), layer := keras.layers.Dense(2)])
    layer.call = lambda x, training=None: 2 * x @ layer.kernel.value
    with pytest.raises(nx.InputError, match="its conversion differs"):
        nx.predict(live, ROWS)


def text_model(transformers, kind="BertForSequenceClassification"):
    config = transformers.BertConfig(**BERT, **SIZES, id2label={0: "no", 1: "yes"}, initializer_range=0.5)
    return getattr(transformers, kind)(config), transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)})


def test_a_text_classifier_as_a_pair_or_a_pipeline(transformers):
    live, tokenizer = text_model(transformers)
    config = live.config.to_dict()
    model = nx.load_model((live, tokenizer))
    assert live.training and live.config.to_dict() == config and model.outputs == ("no", "yes")
    expected = live.eval()(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.detach()
    for each in (
        pickle.loads(pickle.dumps(model)),
        transformers.pipeline("text-classification", live, tokenizer=tokenizer),
    ):
        np.testing.assert_allclose(nx.predict(each, TEXTS), expected, atol=1e-5)


def test_a_text_model_is_saved_as_it_was_when_it_was_loaded(transformers, tmp_path):
    live, tokenizer = text_model(transformers)
    (theirs := tmp_path / "model.files").mkdir()
    (theirs / "notes.txt").touch()
    for _ in range(2):
        model, expected = nx.load_model((live, tokenizer)), nx.predict((live, tokenizer), TEXTS)
        live.classifier.bias.data += 1
        assert model.save(tmp_path / "model.yaml") == (tmp_path / "model.yaml", tmp_path / "model-2.files")
        np.testing.assert_array_equal(nx.predict(tmp_path / "model.yaml", TEXTS), expected)
    assert nx.load_model(tmp_path / "model.yaml").outputs == ("no", "yes") and (theirs / "notes.txt").exists()
    nx.load_model(model, outputs=["off", "0.50"], threshold=1e-5).save(tmp_path / "named.yaml")
    assert (named := nx.load_model(tmp_path / "named.yaml")).outputs == ("off", "0.50") and named.threshold == 1e-5
    scratch = os.fspath(model.folder)
    del model
    gc.collect()
    assert not os.path.exists(scratch)  # noqa: PTH110


@pytest.mark.parametrize("kind", ["BertModel", "BertForMaskedLM"])
def test_a_text_encoder(transformers, kind):
    live, tokenizer = text_model(transformers, kind)
    expected = live.eval().base_model(**tokenizer(TEXTS[0], return_tensors="pt")).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(nx.predict((live, tokenizer), TEXTS[:1]), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["ViTForImageClassification", "ViTModel"])
def test_an_image_model_with_its_processor(transformers, kind, tmp_path):
    image = pytest.importorskip("PIL.Image").fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8))
    live = getattr(transformers, kind)(
        transformers.ViTConfig(**BERT, image_size=16, patch_size=8, initializer_range=0.3)
    )
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    outputs = live.eval()(**processor(image, return_tensors="pt"))
    expected = outputs.pooler_output if kind == "ViTModel" else outputs.logits
    saved, _ = nx.load_model((live, processor)).save(tmp_path / "model.yaml")
    for model in ((live, processor), saved):
        np.testing.assert_allclose(nx.predict(model, [image]), expected.detach(), atol=1e-5)


def test_a_live_tokenizer_is_taken_as_it_is_for_pairs_too(transformers):
    live, tokenizer = text_model(transformers)
    live.__class__ = type("ToxicityModel", (type(live),), {"__module__": type(live).__module__})
    tokenizer.model_input_names, tokenizer.backend_tokenizer.normalizer = ["input_ids", "attention_mask"], None
    pair = ["The plot was", "the plot"]
    expected = live.eval()(**tokenizer(*pair, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(nx.predict((live, tokenizer), [pair], text_column=["a", "b"]), expected, atol=1e-5)


def test_a_model_that_differs_only_on_pairs_is_refused(transformers):
    live, tokenizer = text_model(transformers)
    live.bert.embeddings.token_type_embeddings.register_forward_pre_hook(lambda module, inputs: inputs[0] * 0)
    with pytest.raises(nx.InputError, match="its conversion differs"):
        nx.load_model((live, tokenizer), black_box=False)


def test_a_pipeline_keeps_its_length(transformers):
    live, tokenizer = text_model(transformers)
    pipeline = transformers.pipeline("text-classification", live, tokenizer=tokenizer, truncation=True, max_length=4)
    expected = live.eval()(**tokenizer(TEXTS, truncation=True, max_length=4, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(nx.predict(pipeline, TEXTS), expected, atol=1e-5)


def test_transformers_models_that_are_more_than_their_folder_are_refused(transformers):
    live, tokenizer = text_model(transformers)
    with pytest.raises(nx.InputError, match=r"as \(model, tokenizer\) or a pipeline\.$"):
        nx.predict(live, TEXTS)
    live.classifier.register_forward_hook(lambda module, inputs, output: output + 0.01)
    with pytest.raises(nx.InputError, match="its conversion differs"):
        nx.predict((live, tokenizer), TEXTS, black_box=False)
    model = nx.load_model((live, tokenizer))
    assert model.is_black_box and "its conversion differs" in model.assumptions[0]
