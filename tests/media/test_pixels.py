"""The values that a model gets from an image file: their range, order, depth and transparency."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import nexplain
from hub_image_models import write_model
from PIL import Image
from test_image_files import MEAN, SCALE, negating, noise, of_images, seen

import nexplain_cli as nx
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.images import from_preprocessor
from nexplain_cli.render.images import photograph

COLOUR = np.asarray(noise(4, 4)).astype(float)
CAFFE = np.array([103.939, 116.779, 123.68])
FED = {
    "0-1": COLOUR / 255,
    "0-255": COLOUR,
    "imagenet": (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "caffe": COLOUR[..., ::-1] - CAFFE,
}
SCAN = np.random.default_rng(0).integers(0, 4096, (4, 4), np.uint16)


@pytest.fixture
def echo(write):
    """Writes a model whose outputs are its pixels, after any first layers."""
    noise(4, 4).save("x.png")
    Image.fromarray(SCAN).save("scan.png")

    def written(*first, channels=3, **keys):
        layers = [*first, {"type": "flatten"}]
        return write("m.yaml", json.dumps({"input_shape": [4, 4, channels], "layers": layers, **keys}))

    return written


def assert_fed(model, file, expected, **options):
    np.testing.assert_allclose(nx.predict(model, file, **options)[0], np.ravel(expected), atol=1e-9)


@pytest.mark.parametrize("pixels", FED)
def test_each_range_is_given_stored_and_overridden(echo, pixels):
    assert_fed(echo(), "x.png", FED[pixels], pixels=pixels)
    assert_fed(nx.load_model("m.yaml", pixels=pixels), noise(4, 4), FED[pixels])
    nx.convert("m.yaml", "stored.yaml", pixels=pixels)
    assert_fed("stored.yaml", "x.png", FED[pixels])
    assert_fed(echo(image={"mean": 0.5}), "x.png", FED[pixels], pixels=pixels)


def test_the_range_is_never_guessed(echo):
    with pytest.raises(InputError, match=r"^x\.png: .*`pixels`"):
        nx.predict(echo(), "x.png")
    with pytest.raises(InputError, match="`pixels`"):
        nx.predict(echo({"type": "rescale", "factor": [2], "offset": [-1]}), "x.png")


def test_rows_that_are_not_prepared_refuse_a_range(echo):
    with pytest.raises(InputError, match="given as they are"):
        nx.predict(echo(), COLOUR[None], pixels="0-1")
    with pytest.raises(InputError, match="given as they are"):
        nx.predict(lambda images: np.ones(len(images)), noise(4, 4), pixels="0-1")


def test_config_and_check_files_state_the_range(echo, write):
    files = f"weights: {echo()}\ninput: x.png\npixels: caffe\n"
    assert nexplain("predict", "--config", write("c.yaml", files), "--output", "fed.csv").status == 0
    assert f"{FED['caffe'][0, 0, 0]:.3f}" in Path("fed.csv").read_text()
    gate = write("gate.yaml", f"{files}checks: [predictions: {{file: fed.csv}}]")
    assert nx.check(gate).passed and not nx.check(gate, pixels="0-1").passed


@pytest.mark.parametrize(
    ("image", "fed"),
    [
        ({"size": 4}, COLOUR / 255),
        ({"mean": 127.5, "scale": 127.5}, COLOUR / 127.5 - 1),
        ({"channels": "bgr"}, COLOUR[..., ::-1] / 255),
        ({"channels": "bgr", "mean": CAFFE.tolist()}, FED["caffe"]),
    ],
)
def test_a_model_file_states_the_range_and_the_order(echo, image, fed):
    notices = []
    assert_fed(echo(image=image), "x.png", fed, notify=notices.append)
    assert not notices


def test_vggs_own_step_is_recognised(echo):
    swap, centre = {"type": "take", "indices": [2, 1, 0]}, {"type": "rescale", "offset": (-CAFFE).tolist()}
    assert_fed(echo(swap, centre), "x.png", FED["caffe"])


def test_sixteen_bits_keep_their_depth(echo):
    assert_fed(echo({"type": "rescale", "factor": [1 / 4095]}, channels=1), "scan.png", SCAN / 4095)
    assert_fed("m.yaml", Image.fromarray(SCAN), SCAN / 4095)
    assert_fed(echo(image={"scale": 4095}), ["scan.png"], SCAN.repeat(3) / 4095)
    assert_fed(echo(channels=1), "scan.png", SCAN / 65535, pixels="0-1")
    assert_fed(echo({"type": "rescale", "factor": [1 / 255]}, channels=1), "scan.png", SCAN / 65535)
    shown = photograph(np.array(["scan.png"], object), nx.load_model("m.yaml", pixels="0-1").schema).pixels
    np.testing.assert_allclose(shown[..., 0], (SCAN - SCAN.min()) / np.ptp(SCAN), atol=0.005)


def test_depth_that_would_be_lost_is_refused(echo, write):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    lines = b"".join(b"\0" + line.repeat(3).astype(">u2").tobytes() for line in SCAN)
    parts = b"IHDR" + struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(lines), b"IEND"
    write("colour.png", b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))
    assert_fed(echo(), "colour.png", SCAN.repeat(3) >> 8, pixels="0-255")
    with pytest.raises(InputError, match=r"colour\.png: has sixteen bits"):
        nx.predict(echo(image={"scale": 4095}), "colour.png")
    Image.fromarray((SCAN >> 4).astype(np.uint8)).save("shallow.png")
    for shallow in ("shallow.png", noise(4, 4)):
        with pytest.raises(InputError, match="has eight bits"):
            nx.predict(echo(image={"scale": 4095}), shallow)
    with pytest.raises(InputError, match="eight bits"):
        nx.predict(lambda images: np.ones(len(images)), Image.fromarray(SCAN))


def test_transparent_pixels(echo, write):
    is_opaque = SCAN[..., None] > 2000
    Image.fromarray(np.dstack([COLOUR, 255 * is_opaque]).astype(np.uint8)).save("cut.png")
    assert_fed(echo(), "cut.png", COLOUR, pixels="0-255")
    nx.convert("m.yaml", "stored.yaml", pixels="0-255")
    assert_fed("stored.yaml", "cut.png", COLOUR)
    assert_fed(write("outer.yaml", "from: m.yaml\nimage: {size: 4}"), "cut.png", COLOUR / 255)
    assert_fed(echo(image={"size": 4}), "cut.png", np.where(is_opaque, COLOUR / 255, 1))


def test_an_image_may_be_cropped_at_its_own_size(echo):
    nx.convert(echo(image={"resize": "none"}), "stored.yaml")
    assert_fed("stored.yaml", noise(9, 6), np.asarray(noise(9, 6))[1:5, 2:6] / 255)


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"do_resize": False}, "do_resize"),
        ({"do_pad": True, "pad_size": {"height": 6, "width": 6}}, "do_pad"),
        ({"do_flip_channel_order": True}, "do_flip_channel_order"),
        ({"image_processor_type": "CLIPImageProcessor", "use_square_size": True}, "use_square_size"),
        ({"image_processor_type": None}, "image_processor_type"),
    ],
)
def test_a_setting_that_is_not_followed_is_named(write, setting, named):
    write("model.onnx", negating(3, 4, 4))
    write("preprocessor_config.json", json.dumps({"image_processor_type": "ViTImageProcessor", "size": 4} | setting))
    with pytest.raises(InputError, match=named):
        nx.predict("model.onnx", noise(4, 4))


def test_a_folder_settles_its_processor_as_transformers_does(tmp_path):
    folder, settings = write_model(tmp_path, "dinov2"), {"size": 40, "crop_size": 32}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    image = nx.inspect(folder)["image"]
    assert (image["resize"], image["size"], image["mean"][0]) == (40, [32, 32], 0.48145466)
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings | {"size": 36}}))
    assert nx.inspect(folder)["image"]["resize"] == 36


PROCESSORS = [
    ("ConvNext", {"size": 24, "crop_pct": 0.875, "image_mean": MEAN.tolist(), "image_std": SCALE.tolist()}),
    ("ConvNext", {}),
    ("ConvNext", {"do_resize": False, "do_center_crop": True, "crop_size": 30}),
    ("ViT", {"size": {"height": 20, "width": 30}, "do_pad": True}),
    ("ViT", {"size": 16, "do_rescale": False, "do_normalize": False, "resample": 0}),
    ("DeiT", {"do_normalize": None, "do_center_crop": None}),
    ("Bit", {"size": {"shortest_edge": 33}, "crop_size": {"height": 28, "width": 28}}),
    ("Bit", {"size": 17, "crop_size": 22}),
    ("Bit", {"do_resize": False, "crop_size": 60}),
    *((kind, {}) for kind in ("Bit", "CLIP", "DeiT", "Siglip", "MobileNetV1", "MobileNetV2")),
]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "config"), PROCESSORS)
def test_against_transformers(kind, config):
    transformers = pytest.importorskip("transformers")
    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_dict(dict(config))
    cut = Image.merge("RGBA", [*noise(300, 263).split(), noise(300, 263, 1).convert("L")])
    for written in ({"image_processor_type": f"{kind}ImageProcessor", **config}, processor.to_dict()):
        for image in (noise(101, 67), noise(45, 90), cut):
            given = image if processor.do_convert_rgb else transformers.image_utils.load_image(image)
            theirs = processor(given)["pixel_values"][0]
            ours = seen(of_images(theirs.shape, from_preprocessor(written, {})), image)
            np.testing.assert_allclose(ours, theirs, atol=2e-6)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_live_models_given_pillow_images():
    keras, torch = pytest.importorskip("keras"), pytest.importorskip("torch")
    given, tail = keras.Input((4, 4, 3)), keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    whole = keras.Model(given, tail(keras.applications.vgg16.preprocess_input(given)))
    expected = tail(FED["caffe"][None])
    np.testing.assert_allclose(nx.predict(whole, noise(4, 4)), expected, rtol=1e-4)
    np.testing.assert_allclose(nx.predict(tail, noise(4, 4), pixels="caffe"), expected, rtol=1e-4)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2)).double()
    expected = module(torch.tensor(FED["imagenet"].transpose(2, 0, 1)[None])).detach()
    np.testing.assert_allclose(nx.predict(module, noise(4, 4), pixels="imagenet"), expected)
    for model in (tail, module):
        with pytest.raises(InputError, match="`pixels`"):
            nx.predict(model, noise(4, 4))
