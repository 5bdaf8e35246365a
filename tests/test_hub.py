"""Hugging Face text models, against what transformers gave for the same folders."""

import json
import os
import pickle
import shutil
import socket
import subprocess
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from helpers import COMMAND
from hub_models import FAMILIES, HEADS, TEXTS, add_modules, recorded, write_json, write_model
from huggingface_hub import constants, errors
from safetensors.numpy import load_file, save_file

import nexplain_cli as nx
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError
from nexplain_cli.readers.digests import model_sha256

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
    assert model.task == ("classifier" if head == HEADS[0] else "encoder")
    assert (model.outputs == ("no", "maybe", "yes")) == (head == HEADS[0])
    for texts, expected in zip(TEXTS, recorded(family + head)["outputs"], strict=True):
        assert output(model, texts).dtype == np.float32
        np.testing.assert_allclose(output(model, texts), expected, atol=1e-5)


def test_modules_match_sentence_transformers_and_a_prompt_is_no_part(tmp_path):
    model = pickle.loads(pickle.dumps(nx.load_model(add_modules(write_model(tmp_path, head="Model")))))
    np.testing.assert_allclose([output(model, texts[:1]) for texts in TEXTS], recorded("sentences"), atol=1e-5)
    [division] = model.inputs.divisions(row("Bad plot"))
    assert [part.name for part in division.parts] == ["bad", "plot"]


def test_a_wrappers_tokenizer_keeps_robertas_positions(tmp_path):
    model = nx.load_model(write_model(tmp_path / "model", "roberta"))
    model.inputs.tokenizer.save(str(tmp_path / "own.json"))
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
        ({"model_type": "gpt2"}, "'model_type' is \"gpt2\""),
        ({"architectures": ["BertForTokenClassification"]}, "BertForTokenClassification"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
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


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves a folder into an empty cache, or raises `hub.error`."""
    state = SimpleNamespace(folder=write_model(tmp_path / "served"), error=None, asked=[])
    cache = tmp_path / "cache" / "models--a--b"

    def listing(repository, revision):
        state.asked.append("list")
        if state.error:
            raise state.error
        return [path.name for path in state.folder.iterdir()]

    def download(repository, name, revision):
        state.asked.append(name)
        if state.error:
            raise state.error
        for part in ("refs", "snapshots/c0ffee"):
            (cache / part).mkdir(parents=True, exist_ok=True)
        (cache / "refs" / (revision or "main")).write_text("c0ffee")
        return str(shutil.copy(state.folder / name, cache / "snapshots/c0ffee"))

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *parts: cache)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda address: None)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
    return state


@pytest.mark.parametrize("name", ["hf:a/b", "hf:a/b@v1"])
def test_only_data_is_fetched_and_only_once(hub, name):
    for other in ("modeling.py", "pytorch_model.bin"):
        (hub.folder / other).touch()
    nx.load_model(name)
    assert sorted(hub.asked) == ["config.json", "list", "model.safetensors", "tokenizer_config.json", "vocab.txt"]
    model = nx.load_model(name)
    assert len(hub.asked) == 5 and not model.assumptions
    np.testing.assert_allclose(output(model), LOGITS, atol=1e-5)
    assert model_sha256(model.files) == model_sha256(nx.load_model(hub.folder).files)
    write_json(hub.folder / "config.json", json.loads((hub.folder / "config.json").read_text()) | {"note": 1})
    assert model_sha256(model.files) != model_sha256(nx.load_model(hub.folder).files)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.GatedRepoError, "is gated"),
        (errors.RepositoryNotFoundError, "no such model"),
        (errors.RevisionNotFoundError, "no such revision"),
        (errors.LocalEntryNotFoundError, "cannot be reached"),
        (OSError, "could not be downloaded"),
    ],
)
def test_each_failure_of_the_hub_has_its_message(hub, kind, message):
    hub.error = kind.__new__(kind)  # their arguments differ between the client's versions
    with pytest.raises(InputError, match=message):
        nx.load_model("hf:a/b")
    assert hub.asked == ["config.json"]


def test_with_no_network_the_real_client_gives_one_line(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        own = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "no_proxy": "*"}
        done = subprocess.run([*COMMAND, "inspect", "--weights", "hf:a/b"], env=os.environ | own, capture_output=True)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 2 and "cannot be reached" in line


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
    assert {part["column"] for part in result.parts[0]} == set(columns)
