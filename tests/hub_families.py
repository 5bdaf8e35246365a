"""Tiny models of the newer families, under several settings. Run this file to record what transformers gives."""

import json
import string
from pathlib import Path

from hub_models import OWN, WHOLE, arrays_of, write_json
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

RECORD = Path(__file__).parent / "data" / "hub" / "families.json"
LETTERS = ["<|endoftext|>", "Ġ", *string.ascii_lowercase]
# The second ends in padding, and the third is one token.
TEXTS = ["a quick brown fox jumps over the lazy dog", "a<|endoftext|>bad<|endoftext|><|endoftext|>", "x"]
SIZES = {"vocab_size": len(LETTERS), "max_position_embeddings": 48, "hidden_size": 8, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "intermediate_size": 12, "num_labels": 3, "pad_token_id": 0}
GPT2 = {"intermediate_size": None}
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}
RELATIVE = {"relative_attention": True, "pos_att_type": "p2c|c2p"}
V3 = RELATIVE | {"position_buckets": 8, "norm_rel_ebd": "layer_norm", "share_att_key": True}
CLASSIFIER = "ForSequenceClassification"
# name: (the class's first word, settings)
CASES = {
    "gpt2": ("GPT2", GPT2),
    "gpt2, no padding": ("GPT2", GPT2 | {"n_inner": 6, "pad_token_id": None, "layer_norm_epsilon": 0.1}),
    "llama": ("Llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.1}),
    "llama 3": ("Llama", GROUPED | {"head_dim": 8, "rope_theta": 100, "rope_scaling": LLAMA3}),
    "llama, linear": ("Llama", {"rope_parameters": {"type": "linear", "factor": 3.0, "rope_theta": 5.0}}),
    "mistral": ("Mistral", GROUPED | {"sliding_window": 3, "pad_token_id": None}),
    "mistral, no window": ("Mistral", GROUPED | {"sliding_window": None}),
    "qwen2": ("Qwen2", {"num_key_value_heads": 1, "sliding_window": 3, "max_window_layers": 0}),
    "qwen2, a window": ("Qwen2", GROUPED | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
    "qwen3": ("Qwen3", GROUPED | {"rms_norm_eps": 0.1, "attention_bias": True}),
    "modernbert": ("ModernBert", {"local_attention": 5, "global_rope_theta": 30.0, "local_rope_theta": 2.0}),
    "modernbert, mean": (
        "ModernBert",
        {"classifier_pooling": "mean", "classifier_activation": "silu", "local_attention": 4}
        | {"layer_types": ["sliding_attention", "full_attention"]}
        | dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), True),
    ),
    "deberta": ("DebertaV2", {"type_vocab_size": 2, "pos_att_type": ["c2p"], "pooler_hidden_act": "tanh"}),
    "deberta, own keys": ("DebertaV2", RELATIVE | {"max_relative_positions": 5}),
    "deberta, one term": ("DebertaV2", V3 | {"pos_att_type": ["p2c"], "max_relative_positions": 17}),
    "deberta v3": ("DebertaV2", V3 | {"position_biased_input": False, "max_relative_positions": -1}),
    "electra": ("Electra", {"embedding_size": 6}),
    "electra, one width": ("Electra", {"embedding_size": 8}),
    "camembert": ("Camembert", {}),
}  # fmt: skip
TYPES = {"DebertaV2": "deberta-v2"}
POOLINGS = ["lasttoken", "weightedmean", "mean"]


def recorded(case):
    return json.loads(RECORD.read_text())[case]


def config_of(case, head):
    name, settings = CASES[case]
    return {"model_type": TYPES.get(name, name.lower()), "architectures": [name + head], **SIZES, **settings}


def write_model(folder, case, head=CLASSIFIER, shapes=None, **changes):
    write_json(folder / "config.json", config_of(case, head) | changes)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer", "pad_token": LETTERS[0]})
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(LETTERS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file(arrays_of(shapes or recorded(case)["shapes"]), folder / "model.safetensors")
    return folder


def add_pooling(folder):
    kinds = {"": "Transformer", "1": "Pooling"}
    modules = [
        {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / OWN, {"max_seq_length": 30})
    write_json(folder / WHOLE, {"prompts": {"a": "find "}, "default_prompt_name": "a"})
    write_json(folder / "1/config.json", {"embedding_dimension": 8, "pooling_mode": POOLINGS})
    return folder


def record(root):
    import numpy as np
    import transformers
    from sentence_transformers import SentenceTransformer

    def rounded(values):
        return np.array(values, float).round(6).tolist()

    content = {}
    for number, (case, (name, _)) in enumerate(CASES.items()):
        kind = getattr(transformers, name + CLASSIFIER)
        state = kind(kind.config_class.from_dict(config_of(case, CLASSIFIER))).state_dict()
        shapes = {key: list(array.shape) for key, array in state.items()}
        folder = write_model(root / str(number), case, shapes=shapes)
        model, tokenizer = kind.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
        logits = [model(tokenizer(text, return_tensors="pt").input_ids).logits[0].tolist() for text in TEXTS]
        encoder = SentenceTransformer(str(add_pooling(write_model(folder, case, "Model", shapes))))
        content[case] = {"shapes": shapes, "logits": rounded(logits), "vector": rounded(encoder.encode(TEXTS[0]))}
    write_json(RECORD, content)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
