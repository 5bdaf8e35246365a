"""Published image models, against what transformers and timm gave for the same folders."""

import numpy as np
import pytest
from hub_image_models import CONFIGS, picture, recorded, write_model

import nexplain_cli as nx
from nexplain_cli.errors import InputError


@pytest.fixture
def photo(tmp_path):
    picture().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize("name", CONFIGS)
def test_outputs_match_the_framework_and_contributions_add_up(tmp_path, photo, name):
    model, expected = nx.load_model(write_model(tmp_path, name)), recorded(name)["outputs"]
    assert model.task == ("classifier" if len(expected) == 3 else "encoder")
    np.testing.assert_allclose(nx.predict(model, photo)[0], expected, atol=1e-5 * np.abs(expected).max())
    assert nx.contrib(model, photo).passed.all()


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("vit", ("cat", "crane (1)", "Crane (2)")),
        ("resnet18", ("a", "bee", "c")),
        ("resnet14t", ("LABEL_0", "LABEL_1", "LABEL_2")),
    ],
)
def test_classes_have_the_configs_names(tmp_path, name, classes):
    assert nx.load_model(write_model(tmp_path, name)).outputs == classes


@pytest.mark.parametrize(("tag", "name"), [("a1_in1k", "tench, Tinca tinca"), ("in22k", "LABEL_0")])
def test_timm_leaves_imagenets_names_unsaid(tmp_path, tag, name):
    shapes = recorded("resnet14t")["shapes"] | {"fc.weight": [1000, 64], "fc.bias": [1000]}
    assert nx.load_model(write_model(tmp_path, "resnet14t", shapes, pretrained_cfg={"tag": tag})).outputs[0] == name


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("resnet", {"model_type": "convnext"}, "convnext"),
        ("resnet", {"layer_type": "preactivation"}, "preactivation"),
        ("resnet", {"depths": [1, 1]}, "no place for"),
        ("resnet", {"depths": [2]}, "one for each"),
        ("resnet", {"hidden_sizes": [8, "12"]}, "whole numbers"),
        ("resnet", {"architectures": ["ResNetBackbone"]}, "ResNetBackbone"),
        ("vit", {"image_size": 64}, "its processor makes images of"),
        ("vit", {"patch_size": [8, 4]}, "square"),
        ("vit", {"qkv_bias": False}, "no place for"),
        ("vit", {"architectures": ["ViTForMaskedImageModeling"]}, "ViTForMaskedImageModeling"),
        ("dinov2", {"use_swiglu_ffn": True}, "use_swiglu_ffn"),
        ("dinov2", {"model_type": "dinov2_with_registers"}, "dinov2_with_registers"),
        ("resnet18", {"architecture": "seresnet18"}, "seresnet18"),
        ("resnet18", {"architecture": "resnet34"}, "is missing"),
        ("resnet18", {"architecture": "resnet10"}, "no place for"),
        ("resnet18", {"global_pool": "max"}, "global_pool"),
        ("resnet18", {"model_args": {"output_stride": 8}}, "model_args"),
        ("resnet18", {"label_names": ["a"]}, "3 classes"),
    ],
)
def test_what_is_not_implemented_or_does_not_fit_is_refused(tmp_path, name, changes, message):
    with pytest.raises(InputError, match=message):
        nx.load_model(write_model(tmp_path, name, **changes))


def test_preprocessing_is_never_guessed(tmp_path):
    (write_model(tmp_path, "vit") / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="has no preprocessor_config"):
        nx.load_model(tmp_path)


def test_a_converted_model_keeps_its_outputs_and_preprocessing(tmp_path, photo):
    nx.convert(write_model(tmp_path / "model", "dinov2"), tmp_path / "out.yaml")
    np.testing.assert_allclose(nx.predict(tmp_path / "out.yaml", photo)[0], recorded("dinov2")["outputs"], atol=1e-4)


@pytest.mark.published
@pytest.mark.parametrize(
    ("name", "first_outputs"),
    [
        ("microsoft/resnet-50", [-6.45421, -4.57574, -6.42939]),
        ("timm/resnet18.a1_in1k", [-7.9744, -6.30084, -7.49721]),
        ("google/vit-base-patch16-224", [-1.14864, 0.28178, -0.96317]),
        ("facebook/dinov2-small", [0.59886, -0.98644, 1.19312]),
    ],
)
def test_published_models(photo, name, first_outputs):
    model = nx.load_model(f"hf:{name}")
    np.testing.assert_allclose(nx.predict(model, photo)[0, :3], first_outputs, atol=2e-4)
    assert model.task == "encoder" or model.outputs[285] == "Egyptian cat"
