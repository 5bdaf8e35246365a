"""Tiny image models with seeded weights. Run this file to record what transformers and timm give for them."""

import json
from pathlib import Path

import numpy as np
from hub_models import arrays_of, write_json
from PIL import Image
from safetensors.numpy import save_file

RECORD = Path(__file__).parent / "data" / "hub" / "images.json"
RESNET = {"model_type": "resnet", "embedding_size": 6, "hidden_sizes": [8, 12], "depths": [2, 1]}
BLOCKS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
VIT = {"model_type": "vit", **BLOCKS, "intermediate_size": 12, "image_size": 32}
DINOV2 = {"model_type": "dinov2", **BLOCKS, "mlp_ratio": 2, "image_size": 56}
LABELS = {"id2label": {"0": "cat", "1": "crane", "2": "Crane"}}
TIMM = {"pretrained_cfg": {"input_size": [3, 40, 40], "crop_pct": 0.9, "interpolation": "bicubic"}, "num_classes": 3}
CONFIGS = {
    "resnet": RESNET | LABELS | {"architectures": ["ResNetForImageClassification"]},
    "basic_resnet": RESNET | {"architectures": ["ResNetModel"], "layer_type": "basic", "hidden_act": "silu"},
    "early_resnet": RESNET
    | {"architectures": ["ResNetModel"], "downsample_in_first_stage": True, "downsample_in_bottleneck": True},
    "vit": VIT | LABELS | {"architectures": ["ViTForImageClassification"]},
    "vit_encoder": VIT | {"architectures": ["ViTModel"], "qkv_bias": False, "pooler_output_size": 5},
    "dinov2": DINOV2 | LABELS | {"architectures": ["Dinov2ForImageClassification"]},
    "dinov2_encoder": DINOV2 | {"architectures": ["Dinov2Model"]},
    "resnet18": TIMM | {"architecture": "resnet18", "label_names": ["a", "b", "c"], "label_descriptions": {"b": "bee"}},
    "resnet14t": TIMM | {"architecture": "resnet14t"},
    "resnext50": TIMM | {"architecture": "resnext50_32x4d", "num_classes": 0},
}
PROCESSORS = {
    "resnet": {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}},
    "vit": {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}},
    "dinov2": {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": 44},
        "crop_size": {"height": 32, "width": 43},
    },
}


def recorded(name):
    return json.loads(RECORD.read_text())[name]


def picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8))


def weights_of(shapes):
    """Scaled so that values neither die out nor grow through fifty layers."""

    def tamed(key, array):
        if key.endswith("running_var"):
            return abs(array) + 0.5
        return array * 2 / np.sqrt(array[0].size, dtype=np.float32) if array.ndim == 4 else array

    return {key: tamed(key, array) for key, array in arrays_of(shapes).items()}


def write_model(folder, name, shapes=None, **changes):
    write_json(folder / "config.json", CONFIGS[name] | changes)
    if family := CONFIGS[name].get("model_type"):
        write_json(folder / "preprocessor_config.json", PROCESSORS[family])
    save_file(weights_of(shapes or recorded(name)["shapes"]), folder / "model.safetensors")
    return folder


def _from_transformers(folder, name):
    import transformers
    from safetensors.numpy import load_file

    kind = getattr(transformers, CONFIGS[name]["architectures"][0])
    kind(kind.config_class.from_dict(dict(CONFIGS[name]))).save_pretrained(folder)
    shapes = _shapes(load_file(folder / "model.safetensors"))
    model = kind.from_pretrained(write_model(folder, name, shapes))
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    output = model(**processor(picture(), return_tensors="pt"))
    return shapes, output.logits if "logits" in output else output.pooler_output


def _from_timm(name):
    import timm
    import torch

    config = CONFIGS[name]
    model = timm.create_model(config["architecture"], num_classes=config["num_classes"], channels=(16, 16, 16, 16))
    shapes = _shapes(model.state_dict())
    model.load_state_dict({key: torch.tensor(array) for key, array in weights_of(shapes).items()}, strict=False)
    return shapes, model.eval()(timm.data.create_transform(**config["pretrained_cfg"])(picture())[None])


def _shapes(arrays):
    return {key: list(array.shape) for key, array in arrays.items() if array.ndim}


def record(root):
    content = {}
    for name, config in CONFIGS.items():
        shapes, outputs = _from_timm(name) if "architecture" in config else _from_transformers(root / name, name)
        content[name] = {"shapes": shapes, "outputs": outputs.ravel().tolist()}
    write_json(RECORD, content)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
