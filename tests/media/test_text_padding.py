"""The ways in which a model of token ids is told of its padding."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import build, op
from text_models import ATTENTION, CLASSES, VECTORS, WORDS, save_tokenizer
from tokenizers import Tokenizer, processors

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.tokenizer import with_tokenizer

TEXTS = ["the plot was good", "bad", ""]
IDS = [[WORDS.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]] for text in TEXTS]


def attending(length, way):
    builder = GraphBuilder()
    names = ("told", "ids") if way.endswith("first") else ("ids", "told")
    given = {name: builder.input(name, (1 if name == "told" and "count" in way else length,)) for name in names}
    states, mask = builder.add("embedding", [given["ids"]], weights=VECTORS), given["told"]
    if "count" in way:
        mask = builder.add(
            "logic", [builder.add("constant", [], values=np.arange(length * 1.0)), mask], function="less"
        )
    elif way != "tokens":
        offset = np.ones(1)
        mask = builder.add("rescale", [mask], factor=np.array([1e-30 if way == "added" else -1.0]), offset=offset)
        mask = builder.add("logic", [mask, builder.add("constant", [], values=offset)], function="equal")
    mixed = builder.add("attention", [states, mask], heads=2, given=["mask"], **ATTENTION)
    first = builder.add("flatten", [builder.add("slice", [mixed], stop=1, axis=0)])
    return imported_model(builder, {"y": builder.add("dense", [first], weights=CLASSES)})


@pytest.mark.parametrize("way", ["tokens", "padding", "padding first", "added", "count", "count first"])
def test_padding_changes_nothing(tmp_path, way):
    model = with_tokenizer(attending(12, way), save_tokenizer(tmp_path / "tokenizer.json")).checked()
    unpadded = [nx.predict(attending(len(ids), "tokens").checked(), [ids + [1] * len(ids)])[0] for ids in IDS]
    np.testing.assert_allclose(nx.predict(model, TEXTS), unpadded)
    assert nx.feature_importance(model, TEXTS, method="shapley", target=0).passed.all()


@pytest.fixture
def tokenizer(tmp_path):
    """It adds no tokens of its own."""
    tokenizer = Tokenizer.from_file(str(save_tokenizer(tmp_path / "tokenizer.json")))
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def test_a_mean_over_no_tokens_takes_the_unknown_one(tokenizer):
    builder = GraphBuilder()
    ids, mask = builder.input("ids", (6,)), builder.reshaped(builder.input("mask", (6,)), (6, 1))
    shares = builder.add("divide", [mask, builder.add("sum", [mask], axes=[0], keep_axes=True)])
    builder.add("multiply", [builder.add("embedding", [ids], weights=VECTORS), shares])
    model = imported_model(builder, {"y": builder.add("sum", [builder.last], axes=[0])})
    model = with_tokenizer(model, tokenizer).checked()
    np.testing.assert_allclose(nx.predict(model, ["", "good"]), VECTORS[[WORDS.index("[UNK]"), WORDS.index("good")]])
    assert nx.evaluate(model, ["good plot"], method="occlusion").results  # it deletes every word


def test_a_text_of_one_token_keeps_its_mask(tokenizer):
    model = with_tokenizer(attending(12, "tokens"), tokenizer, partial(attending, way="tokens")).checked()
    result = nx.feature_importance(model, "good", target=0)
    wanted = VECTORS[WORDS.index("good")] @ ATTENTION["value"] @ ATTENTION["output"] @ CLASSES[:, 0]
    assert result.passed.all() and result.values[0] == pytest.approx(wanted)


def test_two_inputs_of_ids_are_not_taken_for_one_text(tmp_path):
    builder = GraphBuilder()
    vectors = [builder.add("embedding", [builder.input(name, (6,))], weights=VECTORS) for name in "ab"]
    model = imported_model(builder, {"y": builder.add("multiply", vectors)})
    with pytest.raises(nx.InputError, match="one input of token ids"):
        with_tokenizer(model, save_tokenizer(tmp_path / "tokenizer.json"))


def test_a_text_is_padded_to_a_convolutions_window(tmp_path):
    kernels = np.random.default_rng(0).normal(size=(1, 4, 5))

    def convolving(length):
        builder = GraphBuilder()
        states = builder.add("embedding", [builder.input("ids", (length,))], weights=VECTORS)
        maps = builder.add("conv", [builder.add("permute", [states], order=(1, 0))], weights=kernels)
        return imported_model(builder, {"y": builder.add("global_max_pool", [maps])})

    model = with_tokenizer(convolving(12), save_tokenizer(tmp_path / "tokenizer.json"), convolving).checked()
    padded = [VECTORS[ids + [0] * (5 - len(ids))] for ids in IDS]
    wanted = [max((each[n : n + 5].T * kernels).sum() for n in range(len(each) - 4)) for each in padded]
    np.testing.assert_allclose(nx.predict(model, TEXTS)[:, 0], wanted)
    assert "at least 5 tokens" in model.assumptions[0]


def weighing_places(*sizes):
    """An ONNX file: the sum of the ids, each times its place from 1, with a table of 20 places."""
    places = op("Slice", np.arange(1, 21, dtype=np.float32)[:, None], [0], op("Shape", "x", start=1))
    vectors = op("Gather", np.arange(len(WORDS), dtype=np.float32)[:, None], "x")
    model = build(op("ReduceSum", op("Mul", vectors, places), [1], keepdims=0), sizes)
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    return model.SerializeToString()


def test_an_exported_model_pads_and_cuts_on_its_tokenizers_side(write, tmp_path):
    tokenizer = Tokenizer.from_file(str(save_tokenizer(tmp_path / "tokenizer.json")))
    tokenizer.enable_padding(direction="left")
    tokenizer.enable_truncation(5, direction="left")
    tokenizer.save("tokenizer.json")
    result = nx.contrib(write("m.onnx", weighing_places(5)), TEXTS, target=0)
    np.testing.assert_allclose(result.values, [each.ids @ np.arange(1, 6) for each in tokenizer.encode_batch(TEXTS)])
    assert [part["text"] for part in result.parts[0]] == ["plot", "was", "good"]
    assert "its start is not read" in result.warnings[0].message


def test_a_text_is_cut_at_the_last_position(write, tmp_path):
    save_tokenizer(tmp_path / "tokenizer.json")
    result = nx.contrib(write("m.onnx", weighing_places("steps")), "good " * 30, target=0)
    assert len(result.parts[0]) == 20 - 2 and result.warnings[0].code == "truncated"
