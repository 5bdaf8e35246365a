"""LoRA adapter folders, against peft and against a merge by hand."""

import shutil

import numpy as np
import pytest
from hub_models import BERT, SIZES, WORDS, arrays_of, write_json, write_model
from safetensors.numpy import load_file, save_file

import nexplain_cli as nx

TEXTS = ["The acting was good", "bad plot, badly"]
QUERY = "bert.encoder.layer.0.attention.self.query"
SHAPES = {f"{QUERY}.lora_A.weight": (2, 8), f"{QUERY}.lora_B.weight": (8, 2)}


def write_adapter(root, shapes=SHAPES, **changes):
    settings = {"peft_type": "LORA", "base_model_name_or_path": str(write_model(root / "base")), "lora_alpha": 6}
    write_json(root / "adapter/adapter_config.json", settings | {"use_dora": False} | changes)
    arrays = {f"base_model.model.{key}": array for key, array in arrays_of(shapes).items()}
    save_file(arrays, root / "adapter/adapter_model.safetensors")
    return root / "adapter"


@pytest.mark.parametrize(
    ("changes", "scale"),
    [
        ({}, 3),
        ({"base_model_name_or_path": "../base", "use_rslora": True}, 6 / 2**0.5),
        ({"alpha_pattern": {"uery": 1, r"0\..*query": 5}}, 2.5),
    ],
)
def test_an_adapter_is_its_base_plus_the_scaled_product(tmp_path, changes, scale):
    adapter, merged = write_adapter(tmp_path, **changes), write_model(tmp_path / "merged")
    arrays, (down, up) = load_file(merged / "model.safetensors"), arrays_of(SHAPES).values()
    arrays[f"{QUERY}.weight"] += scale * up @ down
    save_file(arrays, merged / "model.safetensors")
    model = nx.load_model(adapter)
    np.testing.assert_allclose(nx.predict(model, TEXTS), nx.predict(merged, TEXTS), atol=1e-5)
    assert model.outputs == ("no", "maybe", "yes") and not model.assumptions
    assert {adapter / "adapter_model.safetensors", adapter / "adapter_config.json"} < set(model.files)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"use_dora": True}, "use_dora"),
        ({"lora_bias": True}, "lora_bias"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"task_type": "SEQ_2_SEQ_LM"}, "SEQ_2_SEQ_LM"),
        ({"a_later_setting": 2}, "a_later_setting"),
        ({"alpha_pattern": {"(": 1}}, "no pattern"),
        ({"base_model_name_or_path": "/no/such/folder"}, "neither a model's folder nor a name"),
        ({"base_model_name_or_path": None}, "neither a model's folder nor a name"),
        ({"shapes": SHAPES | {f"{QUERY}.lora_A.weight": (2, 7)}}, "does not fit its base"),
        ({"shapes": {f"{QUERY}.lora_A.weight": (2, 8)}}, "does not fit its base"),
        ({"shapes": SHAPES | {f"{QUERY}.lora_magnitude_vector": (8,)}}, "lora_magnitude"),
        ({"shapes": SHAPES | {"extra.weight": (8,)}}, "extra.weight"),
    ],
)
def test_what_is_not_followed_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(nx.InputError, match=message):
        nx.load_model(write_adapter(tmp_path, **changes))


def test_a_pickled_adapter_is_refused(tmp_path):
    adapter = write_adapter(tmp_path)
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    with pytest.raises(nx.InputError, match=r"adapter_model\.bin, a pickle"):
        nx.load_model(adapter)


def test_an_adapter_beside_its_model_is_applied(tmp_path):
    expected = nx.predict(adapter := write_adapter(tmp_path), TEXTS)
    shutil.copytree(tmp_path / "base", adapter, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "base")
    np.testing.assert_array_equal(nx.predict(adapter, TEXTS), expected)


CLASSIFIER, LANGUAGE = ("SequenceClassification", "SEQ_CLS"), ("CausalLM", "CAUSAL_LM")
PATTERNS = {"rank_pattern": {"value": 3}, "alpha_pattern": {"1.*query": 2}, "use_rslora": True, "bias": "all"}
CASES = {
    "patterns": ("bert", "MaskedLM", CLASSIFIER, PATTERNS | {"modules_to_save": ["pooler"]}),
    "a new head": ("roberta", "MaskedLM", CLASSIFIER, {"target_modules": ["word_embeddings", "key"]}),
    "a decoder's head": ("llama", "CausalLM", CLASSIFIER, {"target_modules": "all-linear"}),
    "transposed": ("gpt2", "CausalLM", LANGUAGE, {"target_modules": ["c_attn", "c_proj", "lm_head"]}),
    "tied embeddings": ("llama", "CausalLM", LANGUAGE, {"target_modules": ["embed_tokens", "q_proj"]}),
    "saved embeddings": ("llama", "CausalLM", LANGUAGE, {"modules_to_save": ["embed_tokens"]}),
    "kept tied": ("llama", "CausalLM", LANGUAGE, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved tied": ("llama", "CausalLM", LANGUAGE, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "more tokens": ("llama", "CausalLM", LANGUAGE, {}),
}


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_outputs_match_peft(tmp_path, case):
    torch, hub, peft = map(pytest.importorskip, ("torch", "transformers", "peft"))
    torch.manual_seed(0)
    family, saved_head, (head, task), settings = CASES[case]
    sizes = BERT | SIZES | {"initializer_range": 0.3, "tie_word_embeddings": True, "bos_token_id": 0, "eos_token_id": 2}
    base = getattr(hub, f"AutoModelFor{saved_head}").from_config(hub.AutoConfig.for_model(family, **sizes))
    tokenizer = hub.BertTokenizer({word: n for n, word in enumerate(WORDS)}, model_input_names=["input_ids"])
    base.save_pretrained(tmp_path / "base"), tokenizer.save_pretrained(tmp_path / "base")
    base = getattr(hub, f"AutoModelFor{head}").from_pretrained(tmp_path / "base", num_labels=3)
    if case == "more tokens":
        base.resize_token_embeddings(len(tokenizer) + tokenizer.add_tokens(["badly"]))
        tokenizer.save_pretrained(tmp_path / "adapter")
    model = peft.get_peft_model(base, peft.LoraConfig(task_type=task, r=2, lora_alpha=5, **settings)).eval()
    for array in model.parameters():
        array.data += 0.2 * torch.randn_like(array) * array.requires_grad
    model.save_pretrained(tmp_path / "adapter")
    logits = model(**tokenizer(TEXTS[1], return_tensors="pt")).logits.detach()[0]
    if task == "SEQ_CLS":
        np.testing.assert_allclose(nx.predict(tmp_path / "adapter", TEXTS[1:])[0], logits, atol=1e-4)
    else:
        found = nx.contrib(tmp_path / "adapter", TEXTS[1:], target="good").values[0]
        assert found == pytest.approx(float(logits[-1, WORDS.index("good")]), abs=1e-4)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["vit", "dinov2"])
def test_a_model_of_images_matches_peft(tmp_path, family):
    torch, hub, peft, pillow = map(pytest.importorskip, ("torch", "transformers", "peft", "PIL.Image"))
    torch.manual_seed(0)
    config = hub.AutoConfig.for_model(family, **BERT, image_size=16, patch_size=8, initializer_range=0.3)
    processor = hub.ViTImageProcessorPil(size={"height": 16, "width": 16})
    hub.AutoModel.from_config(config).save_pretrained(tmp_path / "base"), processor.save_pretrained(tmp_path / "base")
    base = hub.AutoModelForImageClassification.from_pretrained(tmp_path / "base", num_labels=3)
    names = [name for name, each in base.named_modules() if isinstance(each, torch.nn.Linear | torch.nn.Conv2d)]
    settings = {"target_modules": names[:-1], "modules_to_save": names[-1:], "alpha_pattern": {names[1]: 3}}
    model = peft.get_peft_model(base, peft.LoraConfig(**settings, init_lora_weights=False)).eval()
    model.save_pretrained(tmp_path / "adapter")
    image = pillow.fromarray(np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8))
    expected = model(**processor(image, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(nx.predict(tmp_path / "adapter", [image]), expected, atol=1e-4)
