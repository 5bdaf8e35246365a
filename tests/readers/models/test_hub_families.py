"""Decoders, ModernBERT, DeBERTa, ELECTRA and CamemBERT, against what transformers gave for the same folders."""

import pickle

import numpy as np
import pytest
from hub_families import CASES, LLAMA3, TEXTS, add_pooling, recorded, write_model

import nexplain_cli as nx
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError


def output(model, text):
    row = Rows(np.arange(1), np.array([[text]], object))
    [(_, sized)] = model.by_size(row)
    return sized.run(sized.network, row).output[0]


@pytest.mark.parametrize("case", CASES)
def test_classifiers_match_transformers(tmp_path, case):
    model = pickle.loads(pickle.dumps(nx.load_model(write_model(tmp_path, case))))
    logits = np.array([output(model, text) for text in TEXTS])
    assert not model.assumptions and logits.dtype == np.float32
    np.testing.assert_allclose(logits, recorded(case)["logits"], atol=2e-5)


@pytest.mark.parametrize("case", CASES)
def test_encoders_match_sentence_transformers(tmp_path, case):
    model = nx.load_model(add_pooling(write_model(tmp_path, case, "Model")))
    np.testing.assert_allclose(output(model, TEXTS[0]), recorded(case)["vector"], atol=2e-5)


def test_an_encoder_may_keep_the_class_of_a_language_model(tmp_path):
    model = nx.load_model(add_pooling(write_model(tmp_path, "qwen3", "ForCausalLM", is_causal=True)))
    assert not model.assumptions
    np.testing.assert_allclose(output(model, TEXTS[0]), recorded("qwen3")["vector"], atol=2e-5)


@pytest.mark.parametrize("method", ["contrib", "deeplift", "integrated-gradients", "shapley"])
@pytest.mark.parametrize("case", ["gpt2", "qwen3", "modernbert", "deberta v3"])
def test_scores_add_up_to_the_margin(tmp_path, case, method):
    folder, logits = write_model(tmp_path, case), np.array(recorded(case)["logits"][1])
    explain = nx.contrib if method == "contrib" else nx.feature_importance
    options = {} if method == "contrib" else {"method": method}
    result = explain(folder, TEXTS[1:2], target="LABEL_0", versus="LABEL_1", **options)
    assert result.passed.all() and result.values[0] == pytest.approx(logits[0] - logits[1], abs=1e-4)
    assert any(part["score"] for part in result.parts[0])


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 2.0}}, "yarn"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "'factor' is null"),
        ("llama", {"rope_scaling": LLAMA3 | {"low_freq_factor": 5.0}}, "high_freq_factor"),
        ("llama", {"rope_parameters": {"mrope_section": [1, 1]}}, "mrope_section"),
        ("llama", {"rope_theta": -1}, "above 0"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"attention_bias": False}, "no place for the array"),
        ("mistral", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 2}, "no sliding window"),
        ("qwen3", {"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("modernbert", {"classifier_pooling": "max"}, "classifier_pooling"),
        ("deberta v3", {"conv_kernel_size": 3}, "conv_kernel_size"),
        ("deberta v3", {"embedding_size": 4}, "embedding_size"),
        ("deberta v3", {"position_buckets": 1}, "position_buckets"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, case, changes, message):
    with pytest.raises(InputError, match=message):
        nx.load_model(write_model(tmp_path, case, **changes))


@pytest.mark.published
@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["cross-encoder/nli-deberta-v3-xsmall", "answerdotai/ModernBERT-base"])
def test_published_models_match_transformers_beyond_their_windows(name):
    transformers, model = pytest.importorskip("transformers"), nx.load_model(f"hf:{name}")
    kind = transformers.AutoModel if model.task == "encoder" else transformers.AutoModelForSequenceClassification
    text = "The  Café's plot wasn't\tgood ① in 東京, for 12 days. " * 10
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    expected = np.atleast_2d(kind.from_pretrained(name, dtype="float32")(**tokens)[0][0].detach()).mean(axis=0)
    assert not model.assumptions and tokens.input_ids.shape[1] > 140
    np.testing.assert_allclose(output(model, text), expected, atol=1e-4)


@pytest.mark.parametrize("case", ["qwen3", "modernbert"])
def test_a_text_is_cut_to_what_a_pass_can_hold(tmp_path, monkeypatch, case):
    monkeypatch.setattr("nexplain_cli.limits.MEMORY_BYTES", 15 * 10**6)
    model = nx.load_model(write_model(tmp_path, case, max_position_embeddings=32_768))
    most = model.medium.tokenizer.truncation["max_length"]
    with pytest.warns(nx.ExplanationWarning, match=f"{most} tokens"):
        found = nx.contrib(model, ["a b " * 1000], parts="sentence")
    assert found.passed.all() and found.parts[0][-1]["end"] <= most
    with pytest.raises(InputError, match="which is the limit"):
        model.at_length(most + 256)
