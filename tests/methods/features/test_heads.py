"""`contrib` at a transformer's heads, against sums by hand and against hooks on PyTorch's own modules."""

import hub_models
import numpy as np
import pytest
from helpers import nexplain, sample
from hub_image_models import picture, write_model
from tokenizers import Tokenizer, models

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.media.table import table_model

NAMES = ["embeddings", *(f"block{n}.{part}" for n in range(2) for part in ("head0", "head1", "mlp"))]


@pytest.fixture
def vit(tmp_path):
    picture().save(tmp_path / "photo.png")
    return (
        "contrib",
        "--weights",
        write_model(tmp_path / "m", "vit"),
        "--input",
        tmp_path / "photo.png",
        "--at",
        "heads",
    )


def test_heads_that_share_their_values_score_what_each_wrote():
    random = np.random.default_rng(0)
    query, output, expand, contract = random.normal(size=(4, 8, 8))
    (key, value), (states, readout) = random.normal(size=(2, 8, 4)), random.normal(size=(2, 3, 8))
    biases = {"value_bias": random.normal(size=4), "output_bias": random.normal(size=8)}
    builder, arrays = GraphBuilder((3, 8)), {"query": query, "key": key, "value": value, "output": output, **biases}
    stream = builder.add("add", [0, builder.add("attention", [0], heads=4, key_value_heads=2, **arrays)])
    inner = builder.activate("relu", builder.add("dense", [stream], weights=expand))
    stream = builder.add("add", [stream, builder.add("dense", [inner], weights=contract)])
    builder.add("dense", [builder.add("slice", [stream], start=2, axis=0)], weights=readout[:1].T)
    result = nx.contrib(table_model(builder.build()).checked(), states.reshape(1, -1), at="heads")

    written = []
    for head in range(4):
        own, shared = slice(2 * head, 2 * head + 2), slice(head // 2 * 2, head // 2 * 2 + 2)
        weights = np.exp(states @ key[:, shared] @ (states[-1] @ query[:, own]) / 2**0.5)
        written.append(weights / weights.sum() @ states @ value[:, shared] @ output[own])
    bias = biases["value_bias"].reshape(2, 2).repeat(2, axis=0).ravel() @ output + biases["output_bias"]
    mlp = ((states[-1] + sum(written) + bias) @ expand).clip(0) @ contract
    np.testing.assert_allclose(result.scores[0], np.array([states[-1], *written, mlp]) @ readout[0])
    np.testing.assert_allclose(result.bases, bias @ readout[0])
    assert result.passed.all()


def test_every_form_of_the_result(vit, tmp_path):
    shown = nexplain(*vit).out
    assert "split by head and MLP" in shown and "block1.head0" in shown and "Completeness passed" in shown
    assert [line["name"] for line in nexplain(*vit, "--format", "csv").csv] == NAMES
    assert {line["feature"] for line in nexplain(*vit, "--summary", "--format", "csv").csv} == set(NAMES)
    assert nexplain(*vit, "--output", tmp_path / "saved.json").status == 0
    saved = nx.load_result(tmp_path / "saved.json")
    assert [part["name"] for part in saved.parts[0]] == NAMES and "block0.mlp" in saved._repr_html_()
    for summary in (False, True):
        cells = saved.plot(summary=summary).axes[0].collections[0].get_array()
        assert cells.mask.tolist()[0] == [True, True, False]
        np.testing.assert_allclose(cells.compressed(), saved.scores[0])


def test_refusals(vit, tmp_path):
    bert = "--weights", hub_models.write_model(tmp_path / "bert"), "--text", "good", "--at", "heads"
    nexplain("contrib", *bert).refused("norms come first", "block0.attention_norm")
    nexplain("contrib", *sample("wine"), "--at", "heads").refused("needs a transformer")
    nexplain("feature-importance", *vit[1:]).refused("goes with contrib")
    for given in (["--bias", "absorb"], ["--trace"], ["--parts", "pixel"]):
        nexplain(*vit, *given).refused(given[0], "does not go with --at heads")


def test_a_layer_named_heads_is_still_a_layer(write):
    model = write("m.yaml", "layers: [{name: heads, weights: [[1, 2]]}, {weights: [[1], [1]]}]")
    assert nx.contrib(model, [[1.0]], at="heads").scores.tolist() == [[1, 2]]


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("family", "head"),
    [
        *((family, "CausalLM") for family in ("gpt2", "llama", "mistral", "qwen2", "qwen3")),
        ("qwen2", "SequenceClassification"),
    ],
)
def test_decoders_against_what_their_modules_write(tmp_path, family, head):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = hub_models.BERT | {"num_attention_heads": 4, "hidden_size": 16, "vocab_size": len(hub_models.WORDS)}
    sizes |= {} if family == "gpt2" else {"num_key_value_heads": 2, "head_dim": 6}
    config = transformers.AutoConfig.for_model(family, bos_token_id=0, eos_token_id=2, pad_token_id=1, **sizes)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval().requires_grad_(False)
    for array in model.parameters():
        array += 0.3 * torch.randn_like(array)
    model.save_pretrained(tmp_path)
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate("[]|abcdefghijk")}, []))
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    body, seen, is_gpt2 = model.base_model, {}, family == "gpt2"
    blocks, norm = (body.h, body.ln_f) if is_gpt2 else (body.layers, body.norm)
    outputs = [block.attn.c_proj if is_gpt2 else block.self_attn.o_proj for block in blocks]
    for module in (*outputs, *(block.mlp for block in blocks), blocks[0], norm):
        module.register_forward_hook(lambda module, given, made: seen.update({module: (given[0][0, -1], made[0][-1])}))
    model(torch.tensor([tokenizer.encode("abcfed").ids]))
    rows = model.lm_head.weight[[1, 2]] if head == "CausalLM" else model.score.weight.flip(0)
    last, direction = seen[norm][0], (rows[0] - rows[1]) * norm.weight
    direction = (
        (direction - direction.mean()) / last.std(correction=0) if is_gpt2 else direction / last.square().mean().sqrt()
    )
    expected = [seen[blocks[0]][0] @ direction]
    for block, output in zip(blocks, outputs, strict=True):
        bias = block.attn.c_attn.bias[32:] if is_gpt2 else block.self_attn.v_proj.bias
        bias = (
            0
            if bias is None
            else bias.view(-1, 1, len(seen[output][0]) // 4).expand(-1, 1 if is_gpt2 else 2, -1).ravel()
        )
        terms = (seen[output][0] - bias) * (output.weight @ direction if is_gpt2 else direction @ output.weight)
        expected += [*terms.view(4, -1).sum(1), seen[block.mlp][1] @ direction]

    words = {"target": "]", "versus": "|"} if head == "CausalLM" else {}
    result = nx.contrib(tmp_path, "abcfed", at="heads", **words)
    np.testing.assert_allclose(result.scores[0], expected, atol=1e-4)
    assert result.passed.all() and (result.bases[0] == 0) == (family not in ("gpt2", "qwen2"))
    if head == "CausalLM":
        by_head, by_word = (nx.contrib(tmp_path, "abcfed", answer="bad", **each) for each in ({"at": "heads"}, {}))
        assert by_head.passed.all() and by_head.values == pytest.approx(by_word.values)
