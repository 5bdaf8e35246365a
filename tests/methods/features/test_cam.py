"""`cam`, against sums by hand and against the terms of PyTorch's own modules."""

import numpy as np
import pytest
from helpers import SAMPLES, nexplain, sample
from hub_image_models import picture, write_model
from PIL import Image

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.media.table import table_model

SHAPES = SAMPLES / "shapes"
MODEL, RING = SHAPES / "model.yaml", SHAPES / "test" / "ring" / "0.png"


def model_of(builder):
    return table_model(builder.build()).checked()


def pooled(builder, maps, name, channels="first"):
    return builder.add("global_average_pool", [maps], name, channels=channels)


@pytest.mark.parametrize("channels", ["first", "last"])
@pytest.mark.parametrize("grid", [(9,), (7, 8), (2, 7, 8)])
def test_behind_a_mean_pool_it_is_the_class_activation_map(grid, channels):
    random, is_first = np.random.default_rng(0), channels == "first"
    rows, kernel, head = random.normal(size=(2, *grid, 2)), random.normal(size=(2, 3)), random.normal(size=(3, 1))
    builder, ones = GraphBuilder((2, *grid) if is_first else (*grid, 2)), (1,) * len(grid)
    weights = kernel.T.reshape(3, 2, *ones) if is_first else kernel.reshape(*ones, 2, 3)
    maps = builder.activate("relu", builder.add("conv", [0], "maps", weights=weights, channels=channels))
    builder.add("dense", [pooled(builder, maps, "mean", channels)], weights=head, bias=np.array([5.0]))
    expected = ((rows @ kernel).clip(0) @ head).reshape(2, -1) / np.prod(grid)
    given = (np.moveaxis(rows, -1, 1) if is_first else rows).reshape(2, -1)
    cam, grad_cam = (nx.explain(model_of(builder), given, method=name, target=0) for name in ("cam", "grad-cam"))
    np.testing.assert_allclose(cam.scores, expected, atol=1e-12)
    np.testing.assert_allclose(grad_cam.scores, expected.clip(0), atol=1e-12)
    assert cam.bases.tolist() == [5, 5] and cam.settings["grid"] == grad_cam.settings["grid"] == list(grid)
    assert len(grid) < 3 or cam.parts[0][-1]["name"] == "cell 1,6,7"


def test_maps_of_two_sizes_meet_on_the_coarser_and_small_maps_are_passed():
    builder, one = GraphBuilder((1, 14, 14)), np.ones((1, 1, 1, 1))
    fine = builder.add("conv", [0], "fine", weights=one)
    coarse = builder.add("conv", [fine], "coarse", weights=np.ones((1, 1, 2, 2)), stride=2)
    small = builder.add("conv", [coarse], "small", weights=np.ones((1, 1, 7, 7)), bias=np.array([3.0]))
    builder.add("add", [pooled(builder, fine, "first"), pooled(builder, small, "second")])
    image = np.random.default_rng(0).normal(size=(1, 196))
    cam = nx.explain(model_of(builder), image, method="cam", target=0)
    np.testing.assert_allclose(cam.scores[0], image.reshape(7, 2, 7, 2).sum(axis=(1, 3)).ravel() * (1 + 1 / 196))
    assert cam.bases.tolist() == [3]


def test_without_large_maps_it_is_the_pixels_contributions(write):
    layers = "[{type: conv, weights: [[[[2]]]], activation: tanh}, {type: global_max_pool}]"
    model = write("m.yaml", f"input_shape: [1, 4, 4]\nimage: {{size: 4}}\ntask: regression\nlayers: {layers}")
    cam = nx.explain(model, RING)
    assert cam.method == "cam" and cam.scores.any()
    np.testing.assert_allclose(cam.scores, nx.contrib(model, RING, parts="pixel").scores)


def test_the_options_that_choose_the_method_and_the_parts():
    cam = nx.explain(MODEL, RING)
    assert (cam.method, cam.settings["grid"]) == ("cam", [16, 16])
    assert nx.contrib(MODEL, RING).parts == cam.parts
    assert nx.explain(MODEL, RING, baseline="blur").method == "deeplift"
    for options in ({"baseline": "blur", "samples": 4}, {"at": 0}, {"layer": "maps", "target": 300}):
        assert nx.explain(MODEL, RING, **options).method == "integrated-gradients"
    quarters = nx.explain(MODEL, RING, patch=16).scores
    np.testing.assert_allclose(quarters[0], cam.scores.reshape(2, 8, 2, 8).sum(axis=(1, 3)).ravel())
    by_pixel = nx.contrib(MODEL, RING, parts="pixel").scores.reshape(2, 16, 2, 16).sum(axis=(1, 3))
    np.testing.assert_allclose(nx.contrib(MODEL, RING, patch=16).scores[0], by_pixel.ravel())
    assert not np.allclose(by_pixel.ravel(), quarters)
    assert nx.explain(MODEL, RING, method="cam", at="maps").parts == cam.parts


def test_a_series_of_any_length_has_its_own_cells(write):
    layers = "[{type: conv, weights: [[[1]], [[2]]], channels: last}, {type: global_average_pool, channels: last}]"
    model = write("m.yaml", f"input_shape: [null, 1]\ntask: regression\nlayers: {layers}")
    rows = write("rows.csv", "run,x\n" + "a,1\n" * 8 + "b,2\n" * 11)
    cam = nx.explain(model, rows, sequence="run", method="cam")
    assert [[part["score"] for part in parts] for parts in cam.parts] == [[3 / 7] * 7, pytest.approx([0.6] * 10)]
    assert "cell 9" in [label.get_text() for label in cam.plot().axes[0].get_yticklabels()]


def test_refusals():
    nexplain("feature-importance", *sample("wine"), "--method", "cam").refused("convolution", "deeplift")
    nexplain("feature-importance", *sample("shapes", "test"), "--method", "cam", "--at", 1).refused("no feature maps")


@pytest.mark.parametrize("options", [["contrib"], ["contrib", "--parts", "patch"], ["feature-importance"]])
def test_drift_asks_for_the_cells_or_the_patches_of_its_summary(write, options):
    assert nexplain(*options, *sample("shapes", "test"), "--summary", "--output", "ok.json").status == 0
    rules = "[completeness: {}, drift: {against: ok.json, max_share_change: 1.0e-9}]"
    assert (
        nexplain("check", write("g.yaml", f"weights: {MODEL}\ninput: {SHAPES / 'test'}\nchecks: {rules}")).status == 0
    )


def test_the_report_and_evaluate_follow(tmp_path):
    nx.report(MODEL, SHAPES / "test", tmp_path / "report.html")
    assert "split by region" in (tmp_path / "report.html").read_text()
    ranked = nx.evaluate(MODEL, SHAPES / "test", method=["cam"])
    shifts = {result["method"]: result["mean_shift"] for result in ranked.results}
    assert shifts["cam"] > 1.2 * shifts["random"] and ranked.settings["baseline"] == "blur"
    (agreement,) = nx.evaluate(MODEL, SHAPES / "test", compare=MODEL).results
    assert (agreement["method"], agreement["correlation"]) == ("cam", pytest.approx(1))


@pytest.mark.parametrize("name", ["vit", "vit_encoder", "dinov2", "dinov2_encoder", "basic_resnet"])
def test_published_kinds_add_up(tmp_path, name):
    model, other = write_model(tmp_path, name), picture().transpose(Image.ROTATE_180)
    for result in (nx.explain(model, [picture(), other]), nx.contrib(model, picture(), similar_to=other)):
        assert result.passed.all() and result.scores.all()


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("is_pooled", "has_convolution"), [(False, True), (False, False), (True, True)])
def test_a_transformers_terms_are_those_of_its_modules(is_pooled, has_convolution):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Transformer(nn.Module):
        """Its class token comes last."""

        def __init__(self):
            super().__init__()
            self.embed = nn.Conv2d(3, 8, 4, 4) if has_convolution else nn.Linear(48, 8)
            self.token = nn.Parameter(torch.empty(1, 1, 8))
            blocks = (nn.TransformerEncoderLayer(8, 2, 6, batch_first=True, norm_first=True) for _ in range(2))
            self.blocks, self.norm, self.head = nn.Sequential(*blocks), nn.LayerNorm(8), nn.Linear(8, 1)

        def tokens(self, x):
            if has_convolution:
                x = self.embed(x).flatten(2).transpose(1, 2)
            else:  # Column by column.
                x = self.embed(x.reshape(-1, 3, 2, 4, 3, 4).permute(0, 4, 2, 1, 3, 5).reshape(-1, 6, 48))
            return torch.cat([x, self.token.expand(x.shape[0], -1, -1)], 1)

        def forward(self, x):
            states = self.blocks(self.tokens(x))
            return self.head(self.norm(states[:, :-1].mean(1) if is_pooled else states[:, -1]))

    torch.manual_seed(0)
    module, image = Transformer().eval().requires_grad_(False), torch.randn(1, 3, 8, 12)
    for parameter in module.parameters():
        parameter.normal_(std=0.4)
    states, terms = module.tokens(image), 0
    for block in module.blocks:
        attention, normed = block.self_attn, block.norm1(states)
        weights = attention(normed, normed, normed, average_attn_weights=False)[1][0, :, -1]
        values = (normed[0] @ attention.in_proj_weight[16:].T).reshape(7, 2, 4)
        terms, states = terms + (weights.T[..., None] * values).flatten(1) @ attention.out_proj.weight.T, block(states)
    terms, final = (states[0, :-1] / 6, states[0, :-1].mean(0)) if is_pooled else (terms[:-1], states[0, -1])
    scaled = (terms - terms.mean(1, keepdim=True)) / (final.var(correction=0) + 1e-5).sqrt()
    expected = (scaled * module.norm.weight) @ module.head.weight[0]
    cam = nx.explain(module, image, method="cam", target=0)
    np.testing.assert_allclose(
        cam.scores[0], expected if has_convolution else expected.reshape(3, 2).T.ravel(), atol=1e-5
    )
    assert cam.passed.all() and cam.settings["grid"] == [2, 3]
