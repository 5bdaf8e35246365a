"""Scores at a layer, and Grad-CAM."""

import numpy as np
import pytest
from helpers import nexplain, sample
from hub_image_models import picture, write_model
from networks import model_of, random_layers
from text_models import text_model

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.media.table import table_model

RANDOM = np.random.default_rng(0)
KERNEL, HEAD, IMAGES = RANDOM.normal(size=(3, 1, 2, 2)), RANDOM.normal(size=(12, 2)), RANDOM.normal(size=(2, 16))


@pytest.mark.parametrize("method", ["contrib", "integrated-gradients", "deeplift", "shapley", "occlusion", "saliency"])
def test_a_layer_scores_as_the_inputs_of_the_rest(method):
    random = np.random.default_rng(1)
    layers, (rows, baselines) = random_layers(random, ["tanh"], [5, 4, 3, 2]), random.normal(size=(2, 3, 5))
    hidden = [nx.predict(model_of(layers[:1]), each) for each in (rows, baselines)]
    if method == "contrib":
        found, rest = nx.contrib(model_of(layers), rows, at=0), nx.contrib(model_of(layers[1:]), hidden[0])
    else:
        found = nx.feature_importance(model_of(layers), rows, method=method, target=1, baseline=baselines, at=0)
        rest = nx.feature_importance(model_of(layers[1:]), hidden[0], method=method, target=1, baseline=hidden[1])
    assert (found.features[3], found.settings["at"]) == ("unit 3", "layer0")
    for name in ("scores", "bases", "inputs"):
        np.testing.assert_allclose(getattr(found, name), getattr(rest, name), atol=1e-9)


def test_what_passes_the_layer_by_is_held(write):
    layers = "{name: inner, weights: [[2, 0], [0, 3]]}, {type: add, inputs: [input, inner]}, {weights: [1, 1]}"
    model = write("m.yaml", f"layers: [{layers}]")
    for result in (
        nx.contrib(model, [[1, 10]], at="inner"),
        nx.feature_importance(model, [[1, 10]], target=0, at="inner"),
    ):
        assert (result.scores.tolist(), result.bases.tolist()) == ([[2, 30]], [11])


def convolutional(channels):
    """The same function either way."""
    first = channels == "first"
    builder = GraphBuilder((1, 4, 4) if first else (4, 4, 1))
    kernel = KERNEL if first else KERNEL.transpose(2, 3, 1, 0)
    builder.activate("relu", builder.add("conv", [0], "maps", weights=kernel, stride=2, channels=channels))
    head = HEAD if first else HEAD.reshape(3, 4, 2).swapaxes(0, 1).reshape(12, 2)
    builder.add("dense", [builder.add("flatten", [builder.last])], weights=head)
    return table_model(builder.build()).checked()


@pytest.mark.parametrize("channels", ["first", "last"])
def test_channels_and_grad_cam_by_hand(channels):
    maps = np.einsum("nyaxb,kab->nkyx", IMAGES.reshape(2, 2, 2, 2, 2), KERNEL[:, 0]).clip(0).reshape(2, 3, 4)
    gradients = HEAD[:, 1].reshape(3, 4)
    by_channel = nx.contrib(convolutional(channels), IMAGES, target=1, at="maps")
    np.testing.assert_allclose(by_channel.scores, (maps * gradients).sum(axis=2))
    cam = nx.feature_importance(convolutional(channels), IMAGES, method="grad-cam", target=1)
    np.testing.assert_allclose(cam.scores, (gradients.mean(axis=1) @ maps).clip(0))
    assert (cam.passed, cam.settings["at"], cam.parts[0][1]["box"]) == (None, "maps", [2, 0, 4, 2])


@pytest.mark.parametrize("method", ["deeplift", "integrated-gradients"])
def test_at_a_layer_of_texts_that_differ_in_length(tmp_path, method):
    result = nx.feature_importance(text_model(tmp_path), ["the plot was bad", "good"], method=method, at="first")
    assert result.scores.shape == (2, 4)
    assert result.passed.all()


def test_refusals():
    nexplain("feature-importance", *sample("wine"), "--method", "grad-cam").refused("convolution")
    nexplain("feature-importance", *sample("wine"), "--layer", "0", "--at", "1").refused("--at", "not between")
    nexplain("contrib", *sample("wine"), "--at", "nowhere").refused("unknown layer")


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_grad_cam_on_a_transformer_reads_the_patches_before_the_last_attention(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    theirs = transformers.ViTForImageClassification.from_pretrained(write_model(tmp_path, "vit"))
    norms, kept = [each for name, each in theirs.named_modules() if name.endswith("layernorm_before")], []
    norms[-1].register_forward_hook(lambda module, inputs, output: kept.append(output))
    pixels = transformers.ViTImageProcessorPil.from_pretrained(tmp_path)(picture(), return_tensors="pt")
    for target, logit in enumerate(theirs(**pixels).logits[0]):
        (gradient,) = torch.autograd.grad(logit, kept[0], retain_graph=True)
        expected = (kept[0][0, 1:] @ gradient[0, 1:].mean(dim=0)).relu().detach().numpy()
        cam = nx.feature_importance(tmp_path, picture(), method="grad-cam", target=target)
        np.testing.assert_allclose(cam.scores[0], expected, atol=1e-6)
    assert cam.settings["grid"] == [4, 4] and cam.scores.any()
