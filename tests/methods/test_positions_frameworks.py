"""Heads with positions, beside transformers, PyTorch and Keras."""

import numpy as np
import pytest
from hub_models import WORDS

import nexplain_cli as nx
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.spans import find_spans

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12}
FAMILIES = {
    "bert": {},
    "distilbert": {"hidden_dim": 12},
    "roberta": {},
    "mpnet": {},
    "electra": {"embedding_size": 8},
    "deberta-v2": {},
    "modernbert": {},
    "gpt2": {},
    "llama": {"num_key_value_heads": 2},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 8},
}
LABELS = dict(enumerate(["O", "B-PER", "I-PER", "I-LOC"]))
TEXT = "the acting was good, badly act plot bad"


def tiny(family, head, folder, by_bytes=False):
    import torch
    import transformers as hub

    torch.manual_seed(1)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = hub.BertTokenizer(vocab=vocabulary, model_input_names=["input_ids", "attention_mask"])
    if by_bytes:
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(set(TEXT.replace(" ", "Ġ"))), "Ġa", "Ġb", "th"]
        merges = [("Ġ", "a"), ("Ġ", "b"), ("t", "h")]
        tokenizer = hub.RobertaTokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=merges)
    keys = {"vocab_size": len(tokenizer), "pad_token_id": 1, "initializer_range": 0.5, **SIZES, **FAMILIES[family]}
    keys |= {"id2label": LABELS} if head == "TokenClassification" else {}
    model = getattr(hub, f"AutoModelFor{head}").from_config(hub.AutoConfig.for_model(family, **keys))
    for array in model.eval().requires_grad_(False).parameters():
        array += 0.1 * torch.randn_like(array)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize(("family", "by_bytes"), [*((name, False) for name in FAMILIES), ("roberta", True)])
def test_entities_are_those_of_the_pipeline(tmp_path, family, by_bytes):
    import transformers as hub

    model, tokenizer = tiny(family, "TokenClassification", tmp_path, by_bytes)
    expected = hub.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first")(TEXT)
    found, tokens = nx.contrib(tmp_path, [TEXT]), tokenizer(TEXT, return_tensors="pt")
    assert expected and found.passed.all()
    words = [(TEXT[each["start"] : each["end"]].strip(), each["entity_group"]) for each in expected]
    assert list(zip((span["text"] for span in found.spans), found.targets, strict=True)) == [x for x in words if x[0]]
    if by_bytes:  # Its first token may be a lone space, which no character points to.
        return
    logits = model(**tokens).logits[0, [tokens.char_to_token(each["start"]) for each in expected]].numpy()
    np.testing.assert_allclose(found.values, logits.max(axis=1) - logits.mean(axis=1), atol=1e-3)


def test_a_lone_space_that_begins_an_entity_stays_with_it(tmp_path):
    model, tokenizer = tiny("roberta", "TokenClassification", tmp_path, by_bytes=True)
    text = "the good plot was good , the plot was the good plot , was good"
    [spans], _ = find_spans(nx.load_model(tmp_path), Rows(np.arange(1), np.array([[text]], object)))
    ids = tokenizer(text, return_tensors="pt").input_ids
    assert any(tokenizer.decode(ids[0, span.first]) == " " for span in spans)
    alone = [model(ids[:, [0, *range(span.first, span.last + 1), -1]]).logits[0, 1] for span in spans]
    bases = [float(logits[span.unit] - logits.mean()) for span, logits in zip(spans, alone, strict=True)]
    np.testing.assert_allclose(nx.explain(tmp_path, [text], method="occlusion").bases, bases, atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_answer_is_the_best_span_of_transformers(tmp_path, family):
    model, tokenizer = tiny(family, "QuestionAnswering", tmp_path)
    tokens = tokenizer("was the plot good", TEXT, return_tensors="pt")
    starts, ends = (each[0].log_softmax(0) for each in model(**tokens).to_tuple()[:2])
    inside = [place for place, text in enumerate(tokens.sequence_ids()) if text == 1]
    value, first, last = max((float(starts[a] + ends[b]), a, b) for a in inside for b in inside if a <= b)
    found = nx.contrib(tmp_path, ["was the plot good"], context=TEXT)
    assert found.spans[0]["text"] == TEXT[tokens.token_to_chars(first).start : tokens.token_to_chars(last).end]
    assert found.passed.all() and found.values[0] == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("head", ["TokenClassification", "QuestionAnswering"])
def test_a_live_model_is_explained_as_its_folder_is(tmp_path, head):
    live, options = tiny("bert", head, tmp_path), {"context": "good plot"} if head == "QuestionAnswering" else {}
    found, expected = (nx.contrib(model, [TEXT], **options) for model in (live, tmp_path))
    assert len(found) and found.parts == expected.parts and found.spans.tolist() == expected.spans.tolist()


def test_a_token_classifier_in_onnx(tmp_path):
    import torch

    model, tokenizer = tiny("bert", "TokenClassification", tmp_path)
    expected, tokens = nx.explain(tmp_path, [TEXT], method="occlusion"), tokenizer([TEXT], return_tensors="pt")
    axes = {name: {0: "rows", 1: "tokens"} for name in tokens}
    given = {"input_names": list(tokens), "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(model, tuple(tokens.values()), tmp_path / "model.onnx", **given)
    found = nx.explain(tmp_path / "model.onnx", [TEXT], method="occlusion")
    assert found.spans.tolist() == expected.spans.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)


@pytest.mark.parametrize("ending", ["Identity", "Softmax2d"])
def test_a_segmenter_of_pytorch(ending):
    import torch
    from torch import nn

    torch.manual_seed(0)
    body = nn.Sequential(
        nn.Conv2d(3, 6, 3, 2, 1),
        nn.ReLU(),
        nn.Conv2d(6, 4, 1, bias=False),
        nn.Upsample(scale_factor=2, mode="bilinear"),
    )
    pixels = 5 * torch.randn(1, 3, 8, 8)
    logits = body(pixels.requires_grad_())[0]
    unit = int(logits.argmax(0).flatten().mode().values)
    (value := logits[unit][logits.argmax(0) == unit].mean()).backward()
    live = nn.Sequential(body, getattr(nn, ending)()).eval()
    found = nx.explain(live, pixels.detach().numpy(), target=unit, method="input-x-gradient")
    assert found.values[0] == pytest.approx(value.item(), abs=1e-5)
    np.testing.assert_allclose(found.scores[0], (pixels * pixels.grad).detach().numpy().ravel(), atol=1e-5)


def test_a_segmenter_and_a_step_model_of_keras():
    import keras
    from keras import layers

    random = np.random.default_rng(0)
    pixels, series = random.normal(size=(1, 6, 6, 3)), random.normal(size=(2, 5, 2))
    live = keras.Sequential([keras.Input((6, 6, 3)), layers.Conv2D(3, 3, padding="same"), layers.Softmax()])
    logits = keras.Model(live.inputs, live.layers[0].output).predict(pixels, verbose=0).reshape(-1, 3)
    means = [logits[logits.argmax(axis=1) == unit, unit].mean() for unit in np.unique(logits.argmax(axis=1))]
    assert nx.contrib(live, pixels).values == pytest.approx(means, abs=1e-5)
    live = keras.Sequential([keras.Input((None, 2)), layers.LSTM(3, return_sequences=True), layers.Dense(1)])
    found = nx.explain(live, series, step=2, baseline="zero")
    assert found.values == pytest.approx(live.predict(series, verbose=0)[:, 2, 0], abs=1e-5)
    assert found.scores[:, :6].all() and not found.scores[:, 6:].any()
