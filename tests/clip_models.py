"""A tiny CLIP with seeded weights. Run this file to record what transformers gives for it."""

import json
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from hub_image_models import picture, weights_of
from hub_models import write_json
from safetensors.numpy import save_file

RECORD = Path(__file__).parent / "data" / "hub" / "clip.json"
MERGES = [("c", "a"), ("ca", "t</w>"), ("'", "s</w>"), ("1", "2</w>")]
LETTERS = [*ascii_lowercase, *"'12Ã©"]
TOKENS = [*LETTERS, *(each + "</w>" for each in LETTERS), *map("".join, MERGES), "<|startoftext|>", "<|endoftext|>"]
# An unknown character is read as the end token, and the added token has a higher id than that.
TEXTS = ["a cat", "A  red\tCAT's 12 cafe\u0301s", "a dog? a cat", "a <new> car", "", "a cat " * 20]
BLOCKS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
TEXT = BLOCKS | {"vocab_size": len(TOKENS) + 1, "max_position_embeddings": 24, "eos_token_id": len(TOKENS) - 1}
VISION = BLOCKS | {"hidden_size": 6, "image_size": 32, "patch_size": 8}
CONFIG = {"model_type": "clip", "architectures": ["CLIPModel"], "projection_dim": 5, "logit_scale_init_value": 2.6}
OLD_TEXT = {"text_config": TEXT | {"hidden_act": "relu", "top_k": 50}, "text_config_dict": TEXT | {"eos_token_id": 2}}
CONFIGS = {
    "new": CONFIG | {"text_config": TEXT, "vision_config": VISION | {"hidden_act": "gelu", "layer_norm_eps": 0.1}},
    "old": CONFIG | OLD_TEXT | {"vision_config": VISION, "vision_config_dict": None},
}
PROCESSOR = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 36, "crop_size": 32}


def recorded(name):
    return json.loads(RECORD.read_text())[name]


def write_model(folder, name="new", shapes=None, **changes):
    write_json(folder / "config.json", CONFIGS[name] | changes)
    write_json(folder / "preprocessor_config.json", PROCESSOR)
    write_json(folder / "vocab.json", {token: number for number, token in enumerate(TOKENS)})
    write_json(folder / "added_tokens.json", {"<new>": len(TOKENS)})
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in MERGES))
    arrays = weights_of(shapes or recorded("shapes"))
    save_file(arrays | {"logit_scale": np.array(2.5, np.float32)}, folder / "model.safetensors")
    return folder


def record(root):
    import transformers

    state = transformers.CLIPModel(transformers.CLIPConfig.from_dict(CONFIGS["new"])).state_dict()
    content = {"shapes": {key: list(array.shape) for key, array in state.items() if array.ndim}}
    for name in CONFIGS:
        model = transformers.CLIPModel.from_pretrained(folder := write_model(root / name, name, content["shapes"]))
        pixels = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(picture(), return_tensors="pt")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokens = tokenizer(TEXTS, padding=True, truncation=True, max_length=24, return_tensors="pt")
        output = model(**tokens, **pixels)
        content[name] = {
            "image": model.get_image_features(**pixels).pooler_output.tolist(),
            "texts": model.get_text_features(**tokens).pooler_output.tolist(),
            "logits": output.logits_per_image.tolist(),
            "cosines": (output.text_embeds @ output.image_embeds[0]).tolist(),
        }
    write_json(RECORD, content)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
