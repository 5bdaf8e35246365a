"""Peak memory of a random language model of 1.5 billion bfloat16 weights.

    python -m benchmarks large-model [predict] [contrib]

It has the sizes of Qwen2.5-1.5B, reads 512 tokens, and needs 3.1 GB of temporary disk.
The aim is its file plus 2 GB.
"""

import json
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.shared.processes import NEXPLAIN, measured
from benchmarks.shared.tables import print_header, print_row

DEPTH, WIDTH, INNER, SHARED, VOCABULARY, TOKENS = 28, 1536, 8960, 256, 151_936, 512
ALLOWED = 2e9
CONFIG = {
    "model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": DEPTH, "hidden_size": WIDTH,
    "intermediate_size": INNER, "num_attention_heads": 12, "num_key_value_heads": 2, "vocab_size": VOCABULARY,
    "tie_word_embeddings": True, "max_position_embeddings": 4096, "bos_token_id": 0, "eos_token_id": 0,
}  # fmt: skip
BLOCK = {
    **{f"self_attn.{name}_proj": (WIDTH if name in "qo" else SHARED, WIDTH) for name in "qkvo"},
    **{f"mlp.{name}_proj": (INNER, WIDTH) for name in ("gate", "up")},
    "mlp.down_proj": (WIDTH, INNER),
    **{f"{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")},
}


def write_model(folder: Path) -> int:
    """Writes a shard for each block, and returns the bytes of all. Drawing every weight would take minutes."""
    pool = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(ml_dtypes.bfloat16)
    shards = [{f"layers.{n}.{key}": shape for key, shape in BLOCK.items()} for n in range(DEPTH)]
    shards.append({"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)})
    places: dict[str, str] = {}
    for number, shapes in enumerate(shards):
        arrays = {}
        for key, shape in shapes.items():
            pool = np.roll(pool, 7919)
            arrays[f"model.{key}.weight"] = np.resize(pool, shape) if shape[1:] else np.ones(shape, pool.dtype)
        save_file(arrays, folder / (name := f"model-{number}.safetensors"))
        places |= dict.fromkeys(arrays, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def meets_aim(command: str, folder: str, size: int) -> bool:
    run = measured(*NEXPLAIN, command, "--weights", folder, "--text", " ".join(f"w{n + 1}" for n in range(TOKENS)))
    peak = 1e6 * run.megabytes
    print_row(command, *(f"{each / 1e9:.2f}" for each in (size, peak, peak - size)), f"{run.processor_seconds:.0f}")
    return peak <= size + ALLOWED


if __name__ == "__main__":
    print_header("Command", "File, GB", "Peak", "Beyond the file", "Processor seconds")
    with tempfile.TemporaryDirectory() as folder:
        size = write_model(Path(folder))
        results = [meets_aim(command, folder, size) for command in sys.argv[1:] or ["predict", "contrib"]]
    sys.exit(not all(results))
