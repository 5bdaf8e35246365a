"""Hugging Face text models, against what transformers gave for the same folders."""

import json
import pickle

import numpy as np
import pytest
from hub_models import (
    FAMILIES,
    HEADS,
    MODES,
    OWN,
    TEXTS,
    TOKENIZER,
    VARIANTS,
    WHOLE,
    add_modules,
    recorded,
    write_json,
    write_model,
    write_tokenizer,
    write_variant,
)
from onnx import TensorProto
from onnx_graphs import build, op, weights
from safetensors.numpy import load_file, save_file

import nexplain_cli as nx
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError

LOGITS = recorded("bert" + HEADS[0])["outputs"][0]


def row(*texts):
    return Rows(np.arange(1), np.array([texts], object))


def output(model, texts=TEXTS[0]):
    [(_, sized)] = model.by_size(row(*texts))
    return sized.run(sized.network, row(*texts)).output[0]


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_match_transformers(tmp_path, family, head):
    model = nx.load_model(write_model(tmp_path, family, head))
    assert not model.assumptions and model.task == ("classifier" if head == HEADS[0] else "encoder")
    assert (model.outputs == ("no", "maybe", "yes")) == (head == HEADS[0])
    for texts, expected in zip(TEXTS, recorded(family + head)["outputs"], strict=True):
        assert output(model, texts).dtype == np.float32
        np.testing.assert_allclose(output(model, texts), expected, atol=1e-5)


def test_modules_match_sentence_transformers_and_a_prompt_is_no_part(tmp_path):
    model = pickle.loads(pickle.dumps(nx.load_model(add_modules(write_model(tmp_path, head="Model")))))
    np.testing.assert_allclose([output(model, texts[:1]) for texts in TEXTS], recorded("sentences"), atol=1e-5)
    [division] = model.medium.segmentations(row("Bad plot"))
    assert [part.name for part in division.parts] == ["bad", "plot"]


def test_a_wrappers_tokenizer_keeps_robertas_positions(tmp_path):
    model = nx.load_model(write_model(tmp_path / "model", "roberta"))
    model.medium.tokenizer.save(str(tmp_path / "own.json"))
    (tmp_path / "m.yaml").write_text("from: model\ntokenizer: own.json")
    np.testing.assert_array_equal(output(nx.load_model(tmp_path / "m.yaml")), output(model))


def test_shards_old_names_half_precision_and_a_wrapper(tmp_path):
    folder = write_model(tmp_path / "model")
    arrays = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    old = {key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): arrays[key] for key in arrays}
    places = {key: f"{n % 2}.safetensors" for n, key in enumerate(old)}
    for name, dtype in (("0.safetensors", np.float16), ("1.safetensors", np.float32)):
        save_file({key: old[key].astype(dtype) for key in old if places[key] == name}, folder / name)
    write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    (tmp_path / "wrapper.yaml").write_text("from: model\noutputs: [a, b, c]")
    model = nx.load_model(tmp_path / "wrapper.yaml", dtype="float64")
    assert model.outputs == ("a", "b", "c") and output(model).dtype == np.float64
    np.testing.assert_allclose(output(model), LOGITS, atol=1e-2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "'model_type' is \"mamba\""),
        ({"architectures": ["BertForMultipleChoice"]}, "BertForMultipleChoice"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"is_causal": True}, "is_causal"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"hidden_act": "laplace"}, "laplace"),
        ({"hidden_size": "8"}, "expected a whole number"),
        ({"hidden_size": 16}, "do not fit the config"),
        ({"num_hidden_layers": 1}, "do not fit the config"),
        ({"num_hidden_layers": 3}, "do not fit the config"),
    ],
)
def test_what_is_not_implemented_or_does_not_fit_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        nx.load_model(write_model(tmp_path, **changes))


def test_cut_or_pickled_weights_and_converting_are_refused(tmp_path):
    weights = write_model(tmp_path) / "model.safetensors"
    with pytest.raises(InputError, match="cannot be converted"):
        nx.convert(tmp_path, tmp_path / "out.yaml")
    (tmp_path / "half").write_bytes(weights.read_bytes()[:-100])
    (tmp_path / "half").replace(weights)
    with pytest.raises(InputError, match="damaged"):
        nx.load_model(tmp_path)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="a pickle"):
        nx.load_model(tmp_path)


@pytest.mark.parametrize("name", VARIANTS)
def test_settings_are_read_as_their_library_reads_them(tmp_path, name):
    rows, model = write_variant(tmp_path, name), nx.load_model(tmp_path)
    np.testing.assert_allclose([output(model, texts) for texts in rows], recorded(name), atol=1e-5)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (OWN, {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "add_special_tokens"),
        (OWN, {"processing_kwargs": {"common": {"truncation": "only_second"}}}, "truncation"),
        (OWN, {"processing_kwargs": {"text": {"split_special_tokens": True}}}, "split_special_tokens"),
        (OWN, {"modality_config": {"text": {"method_output_name": "pooler_output"}}}, "modality_config"),
        (OWN, {"config_args": {"num_hidden_layers": 1}}, "config_args"),
        (OWN, {"transformer_task": "fill-mask"}, "transformer_task"),
        (OWN, {"max_seq_length": 2}, "no room for a word"),
        (WHOLE, {"truncate_dim": 4}, "truncate_dim"),
        ("1/config.json", {"later_setting": False}, "later_setting"),
        ("2/config.json", {"in_features": 48, "out_features": 5, "bias": False}, "linear.bias"),
        ("3/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        (TOKENIZER, {"fast_tokenizer_files": ["tokenizer.4.0.json"]}, "fast_tokenizer_files"),
        (TOKENIZER, {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        ("added_tokens.json", {"goodly": 3}, "goodly"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(tmp_path, file, content, message):
    write_json(add_modules(write_model(tmp_path, head="Model")) / file, content)
    with pytest.raises(InputError, match=message) as refusal:
        nx.load_model(tmp_path)
    assert "ONNX" not in str(refusal.value)


def test_an_unknown_class_or_key_is_named(tmp_path):
    write_model(tmp_path, architectures=["Toxicity"], own_pooling="max", classifier_dropout=0.1)
    write_json(tmp_path / TOKENIZER, {"never_split": ["a b"], "mask_token": "[PAD]"})
    model = nx.load_model(tmp_path)
    notices = " ".join(model.assumptions)
    assert all(name in notices for name in ("Toxicity", "own_pooling", "never_split")) and "dropout" not in notices
    assert model.task == "classifier" and model.medium.mask_id == 1


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("key", ["head.weight", "classifier.0.weight", "cls.weight", "pooler.scale"])
def test_an_array_that_nothing_reads_is_refused(tmp_path, head, key):
    shapes = recorded("bert" + head)["shapes"] | {"bert.embeddings.position_ids": [1, 120]}
    assert nx.load_model(write_model(tmp_path / "known", "bert", head, shapes))
    with pytest.raises(InputError, match=key):
        nx.load_model(write_model(tmp_path, "bert", head, shapes | {key: [8]}))


def test_a_subclass_with_a_second_pooler_is_refused(tmp_path):
    shapes = recorded("bert" + HEADS[0])["shapes"] | {"pooler.dense.weight": [8, 8]}
    with pytest.raises(InputError, match=r"pooler\.dense\.weight"):
        nx.load_model(write_model(tmp_path, shapes=shapes))


def test_the_modules_say_where_the_transformer_is(tmp_path):
    add_modules(tmp_path)
    (tmp_path / OWN).rename(write_model(tmp_path / "0", head="Model") / OWN)
    modules = json.loads((tmp_path / "modules.json").read_text())
    write_json(tmp_path / "modules.json", [modules[0] | {"path": "0"}, *modules[1:]])
    write_json(tmp_path / "config.json", {"__version__": "1.0"})
    np.testing.assert_allclose(output(nx.load_model(tmp_path)), recorded("sentences")[0], atol=1e-5)


WORD_VECTORS, SEGMENT_VECTORS = weights(14, 8), weights(2, 8)


def write_export(folder, output="last_hidden_state", finish=lambda states: states):
    """Its last states are the vectors of its words plus those of their segments."""
    states = op("Add", op("Gather", WORD_VECTORS, "x"), op("Gather", SEGMENT_VECTORS, "token_type_ids"))
    model = build(finish(states), ("tokens",))
    ids = model.graph.input[0]
    ids.type.tensor_type.elem_type = TensorProto.INT64
    for name in ("attention_mask", "token_type_ids"):
        model.graph.input.append(ids)
        model.graph.input[-1].name = name
    model.graph.node[-1].output[0] = model.graph.output[0].name = output
    (folder / "onnx").mkdir()
    (folder / "onnx/model.onnx").write_bytes(model.SerializeToString())
    write_json(folder / "config.json", {"model_type": "albert", "architectures": ["AlbertModel"]})
    write_tokenizer(folder)


@pytest.mark.parametrize("given", [".", "onnx", "onnx/model.onnx"])
def test_an_export_of_any_family_is_pooled_as_its_modules_say(tmp_path, given):
    write_export(tmp_path)
    write_tokenizer(tmp_path / "onnx")
    (tmp_path / "onnx/config.json").write_bytes((tmp_path / "config.json").read_bytes())
    modules = json.loads((add_modules(tmp_path) / "modules.json").read_text())
    write_json(tmp_path / "modules.json", modules[:2])
    states = WORD_VECTORS[[0, 11, 13, 5, 6, 2]] + SEGMENT_VECTORS[0]
    weighted = np.average(states, axis=0, weights=range(1, 7))
    pooled = [states[0], states.max(0), states.mean(0), states.sum(0) / 6**0.5, weighted, states[-1]]
    found = output(nx.load_model(tmp_path / given), ["the plot"])
    np.testing.assert_allclose(found.reshape(len(MODES), 8), pooled, atol=1e-5)


@pytest.mark.parametrize(("inputs", "second"), [(["input_ids"], 0), (["input_ids", "token_type_ids"], 1)])
def test_an_export_gets_segments_only_from_its_tokenizer(tmp_path, inputs, second):
    write_export(tmp_path)
    write_json(tmp_path / TOKENIZER, {"model_input_names": inputs})
    states = WORD_VECTORS[[0, 5, 2, 6, 2]] + SEGMENT_VECTORS[[0, 0, 0, second, second]]
    np.testing.assert_allclose(output(nx.load_model(tmp_path), ["the", "plot"]), states.mean(0), atol=1e-5)


def test_a_pooled_export_says_what_was_assumed(tmp_path):
    write_export(tmp_path, finish=lambda states: op("Cast", op("Cast", states, to=10), to=1))
    assert any("half precision" in notice for notice in nx.load_model(tmp_path).assumptions)


def test_an_export_with_outputs_for_each_token_is_refused(tmp_path):
    write_export(tmp_path, "logits")
    with pytest.raises(InputError, match="outputs for each token"):
        nx.load_model(tmp_path)


def test_the_similarity_that_a_config_names_is_used_unless_a_model_file_overrules_it(tmp_path):
    add_modules(folder := write_model(tmp_path / "hub", head="Model"))
    write_json(folder / "config_sentence_transformers.json", {"similarity_fn_name": "manhattan"})
    (tmp_path / "model.yaml").write_text("from: hub\nsimilarity: dot")
    first, second = nx.predict(folder, ["the plot", "good"])
    for model, expected in ((folder, -abs(first - second).sum()), (tmp_path / "model.yaml", first @ second)):
        assert nx.contrib(model, "the plot", similar_to="good").values[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.published
def test_published_sentiment_model():
    model = nx.load_model("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    logits = output(model, ["The acting was superb, but the plot dragged unbearably."])
    assert model.outputs == ("NEGATIVE", "POSITIVE")
    np.testing.assert_allclose(logits, [3.878398, -3.276676], atol=1e-4)


@pytest.mark.published
@pytest.mark.parametrize("owner", ["sentence-transformers", "Xenova"])
def test_published_sentence_encoder_as_safetensors_and_onnx(owner):
    model = nx.load_model(f"hf:{owner}/all-MiniLM-L6-v2")
    first, second = output(model, ["How do I reset my router's password?"]), output(model, ["I forgot my wifi login."])
    likeness = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert likeness == pytest.approx(0.606926, abs=1e-5)


@pytest.mark.published
def test_published_cross_encoder_scores_a_pair():
    pair = ["How many people live in Berlin?", "Berlin has about 3.7 million people."]
    name, columns = "hf:cross-encoder/ms-marco-MiniLM-L6-v2", ["query", "passage"]
    result = nx.contrib(name, [pair], text_column=columns)
    assert result.values[0] == pytest.approx(9.43789, abs=1e-4) and result.passed.all()
    assert {part["column"] for part in result.parts[0]} == {"passage"}
