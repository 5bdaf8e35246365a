"""Image files as inputs: their preparation, their patches, and the ways to give them."""

import json
import pickle
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import nexplain_cli as nx
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.errors import InputError
from nexplain_cli.media import photographs
from nexplain_cli.media.image import blurred
from nexplain_cli.media.photographs import Preparation
from nexplain_cli.media.table import table_model
from nexplain_cli.readers.models.images import from_timm, unnamed_pixels, with_images

MEAN, SCALE = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.25, 0.3])


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def linear(shape):
    builder = GraphBuilder(shape)
    builder.add("flatten", [builder.last])
    builder.add("dense", [builder.last], weights=weights(shape))
    return builder.build()


def weights(shape):
    return np.random.default_rng(1).normal(size=(int(np.prod(shape)), 1))


def of_images(shape, preparation=None):
    return with_images(Model.of(linear(shape), unnamed_pixels(shape)), preparation or Preparation()).checked()


def seen(model, cell):
    cells = np.empty((1, 1), object)
    cells[0, 0] = cell
    return model.medium.encode(Rows(np.arange(1), cells)).points.reshape(model.schema.shape)


@pytest.fixture
def described(write):
    nx.convert(table_model(linear((3, 8, 8))).checked(), "bare.yaml")
    noise(40, 20).save("a.png")
    return write(
        "m.yaml", f"from: bare.yaml\nimage: {{size: 8, resize: 10, mean: {MEAN.tolist()}, scale: {SCALE.tolist()}}}"
    )


def test_patches_by_hand(described):
    pixels = (np.asarray(noise(40, 20).resize((20, 10), Image.BILINEAR))[1:9, 6:14] / 255 - MEAN) / SCALE
    products = (pixels.transpose(2, 0, 1) * weights((3, 8, 8)).reshape(3, 8, 8)).sum(axis=0)
    result = nx.contrib(described, "a.png", patch=5)
    sums = [products[:5, :5].sum(), products[:5, 5:].sum(), products[5:, :5].sum(), products[5:, 5:].sum()]
    np.testing.assert_allclose(result.scores[0], sums)
    assert [part["box"] for part in result.parts[0]] == [
        [12, 2, 22, 12],
        [22, 2, 28, 12],
        [12, 12, 22, 18],
        [22, 12, 28, 18],
    ]
    np.testing.assert_allclose(nx.contrib(described, "a.png", parts="pixel").scores[0], products.ravel())
    black = nx.feature_importance(described, "a.png", baseline="black")
    np.testing.assert_allclose(black.bases, (-MEAN / SCALE).repeat(64) @ weights((3, 8, 8)))


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from(["first", "last", "grey", "flat"]), st.integers(1, 6))
def test_patches_add_up_and_lie_in_the_image(width, height, order, patch):
    shape = {"first": (3, 6, 7), "last": (6, 7, 3), "grey": (1, 6, 7), "flat": (6, 7)}[order]
    result = nx.feature_importance(of_images(shape, Preparation(resize=8)), noise(width, height), patch=patch)
    assert result.passed.all() and len(result.parts[0]) == -(-6 // patch) * -(-7 // patch)
    for left, top, right, bottom in (part["box"] for part in result.parts[0]):
        assert 0 <= left < right <= width and 0 <= top < bottom <= height


def test_channels_last_and_grey():
    image = noise(7, 6)
    np.testing.assert_allclose(seen(of_images((6, 7, 3)), image), np.asarray(image) / 255)
    np.testing.assert_allclose(seen(of_images((1, 6, 7)), image)[0], np.asarray(image.convert("L")) / 255)


def test_the_blur_is_the_papers():
    images = np.random.default_rng(0).random((2, 32, 32, 3))
    np.testing.assert_allclose(
        blurred(images), ndimage.gaussian_filter(images, (0, 5, 5, 0), mode="mirror", truncate=2)
    )


def test_files_as_people_have_them(write):
    model, image = of_images((6, 8, 3)), noise(8, 6)
    colour, grey = np.asarray(image), np.asarray(image.convert("L"))
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.ROTATE_90).save("turned.PNG", exif=exif)
    image.save("lossless.webp", lossless=True)
    image.convert("L").save("grey.png")
    image.quantize(64).save("palette.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(np.dstack([colour, (grey > 128).astype(np.uint8) * 255])).save("alpha.png")
    Image.new("RGB", (8, 6), (200, 30, 90)).convert("CMYK").save("print.JPG", quality=100)
    expected = {
        "turned.PNG": colour, "lossless.webp": colour, "grey.png": grey[..., None], "deep.png": grey[..., None],
        "palette.png": np.asarray(image.quantize(64).convert("RGB")), "print.JPG": np.array([200, 30, 90]),
        "alpha.png": colour,
    }  # fmt: skip
    for name, pixels in expected.items():
        with Image.open(name) as opened:
            for cell in (name, opened):
                assert abs(seen(model, cell) * 255 - pixels).max() < (2 if name == "print.JPG" else 1e-9), name
    assert nx.contrib(model, "turned.PNG", patch=8).parts[0][0]["box"] == [0, 0, 8, 6]


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.webp"])
def test_a_truncated_file_is_named(write, tmp_path, name):
    noise(80, 80).save(name)
    write(name, (tmp_path / name).read_bytes()[:1500])
    with pytest.raises(InputError, match=f"^{name}: is (cut short|not a whole)"):
        nx.predict(of_images((6, 8, 3)), name)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_an_enormous_image_is_refused_from_its_header(write, tmp_path, side):
    noise(2, 2).save("huge.png")
    content = (tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    write("huge.png", content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match=r"^huge\.png: has more than 120,000,000 pixels"):
        nx.predict(of_images((6, 8, 3)), "huge.png")


def test_every_source_gives_the_same_rows(described, write, tmp_path):
    names = ["cat/2.png", "cat/10.PNG", "dog/young/1.png"]
    for seed, name in enumerate(names):
        noise(12, 9, seed).save(write(f"pets/{name}", b""))
    for stray in ("notes.txt", "cat/._2.png", ".cache/3.png"):
        write(f"pets/{stray}", "x")
    notices, paths = [], [f"pets/{name}" for name in names]
    folder = nx.contrib(described, "pets", notify=notices.append)
    assert folder.ids.tolist() == names and "Skipping 3 names" in notices[-1]
    pd.DataFrame({"file": names}).to_parquet("pets/list.parquet")
    write("pets/list.csv", "n,file\n" + "".join(f"1,{name}\n" for name in names))
    others = [
        nx.contrib(described, "pets/list.csv", image_column="file"),
        nx.contrib(described, "pets/list.parquet", image_column="file"),
        nx.contrib(described, pd.DataFrame({"image": paths})),
        nx.contrib(described, [tmp_path / path for path in paths]),
        nx.contrib(described, [noise(12, 9, seed) for seed in range(3)]),
    ]
    for other in others:
        np.testing.assert_allclose(other.scores, folder.scores)
    against = nx.feature_importance(described, "a.png", baseline="pets")
    np.testing.assert_allclose(against.bases, folder.values.mean())
    with pytest.raises(InputError, match=r"row 1: there is no file 'b\.png'"):
        nx.predict(described, write("gap.csv", "image\na.png\nb.png\n"))


def test_a_file_is_decoded_once_and_again_when_it_changes(described, monkeypatch):
    model, opened, upright = nx.load_model(described), [], photographs.upright
    monkeypatch.setattr(photographs, "upright", lambda cell, *more: opened.append(cell) or upright(cell, *more))
    first = nx.feature_importance(model, "a.png")
    assert opened == ["a.png"]
    noise(30, 20, 5).save("a.png")
    assert nx.feature_importance(pickle.loads(pickle.dumps(model)), "a.png").values != first.values


def test_tables_of_pixels_and_files_serve_the_same_model(described):
    noise(8, 8).save("small.png")
    pixels = np.asarray(noise(8, 8)).transpose(2, 0, 1)[None] / 255
    np.savetxt("pixels.csv", pixels.reshape(1, -1), delimiter=",")
    of_file = nx.feature_importance("bare.yaml", "small.png", patch=4, pixels="0-1", baseline="blur")
    for model, rows in (("bare.yaml", pixels), (described, pixels), (described, "pixels.csv")):
        result = nx.feature_importance(model, rows, patch=4, baseline="blur", target=0)
        np.testing.assert_allclose(result.scores, of_file.scores)
        assert len(nx.contrib(model, rows).features) == 192


def test_convert_keeps_the_image(write):
    model = of_images((3, 8, 8), from_timm({"input_size": [3, 8, 8], "crop_pct": 0.7}))
    nx.convert(model, "again.yaml")
    np.testing.assert_allclose(seen(nx.load_model("again.yaml"), noise(31, 17)), seen(model, noise(31, 17)))


def negating(*sizes):
    from onnx import TensorProto, helper

    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", ["n", *sizes]), ("y", None))
    ]
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("Neg", ["f"], ["y"])], "g", ends[:1], ends[1:]
    )
    return helper.make_model(graph).SerializeToString()


def test_a_model_file_fixes_a_free_size(write):
    write("free.onnx", negating("height", "width", 3))
    with pytest.raises(InputError, match=r"free\.onnx: .*'image: \{size"):
        nx.load_model("free.onnx")
    write("m.yaml", "from: free.onnx\nimage: {size: [4, 8]}")
    np.testing.assert_allclose(nx.predict("m.yaml", noise(8, 4))[0], np.ravel(noise(8, 4)) / -255)


@pytest.mark.parametrize("first", ["", "{type: resize, shape: [2, 2, 3], method: area},", "{type: slice, axis: 0},"])
def test_pixels_are_not_scaled_twice(write, first):
    layers = f"[{first} {{type: rescale, factor: [{1 / 255}]}}, {{type: global_average_pool, axes: [0, 1]}}]"
    write("m.yaml", f"input_shape: [4, 4, 3]\nlayers: {layers}\nimage: {{size: 4}}")
    np.testing.assert_allclose(nx.predict("m.yaml", noise(4, 4))[0], np.mean(noise(4, 4), axis=(0, 1)) / 255)


def test_a_wrapper_keeps_the_preparation_that_it_does_not_mention(described, write):
    write("outer.yaml", "from: m.yaml\nimage: {patch: 4}")
    assert nx.predict("outer.yaml", "a.png") == nx.predict(described, "a.png")
    assert len(nx.contrib("outer.yaml", "a.png").parts[0]) == 4


@pytest.mark.parametrize("sizes", [(3, 4, 4), ("channels", "height", "width")])
def test_an_onnx_file_finds_its_preprocessor(write, sizes):
    write("onnx/model.onnx", negating(*sizes))
    write("preprocessor_config.json", json.dumps({"image_processor_type": "ViTImageProcessor", "size": 4}))
    pixels = np.asarray(noise(4, 4)).transpose(2, 0, 1).reshape(1, -1)
    np.testing.assert_allclose(nx.predict("onnx/model.onnx", noise(4, 4)), 1 - pixels / 127.5)
    np.testing.assert_allclose(nx.predict("onnx/model.onnx", pixels), -1.0 * pixels)


def test_timm_crops_as_torchvision_does():
    """The margins are 3 and 19 pixels, whose halves round to 2 and 10."""
    config = {"input_size": [3, 30, 30], "crop_pct": 0.9, "mean": MEAN.tolist(), "std": SCALE.tolist()}
    pixels = np.asarray(noise(101, 67).resize((49, 33), Image.BICUBIC))[2:32, 10:40]
    ours = seen(of_images((3, 30, 30), from_timm(config)), noise(101, 67))
    np.testing.assert_allclose(ours.transpose(1, 2, 0), (pixels / 255 - MEAN) / SCALE, atol=1e-12)
