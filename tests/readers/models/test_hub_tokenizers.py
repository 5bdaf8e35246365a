"""Tokenizers under random settings, against transformers' own."""

import json
import random

import pytest
from hub_models import WORDS, write_json
from tokenizers import ByteLevelBPETokenizer

from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.hub.sentences import Sentences
from nexplain_cli.readers.models.hub.tokenizers import published_tokenizer

pytestmark = pytest.mark.frameworks
CLASSES = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "mpnet": "MPNet",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "camembert": "Camembert",
    "deberta-v2": "DebertaV2",
    "gpt2": "GPT2",
    "llama": "Llama",
    "mistral": "Llama",
    "qwen2": "GPT2",
    "qwen3": "Qwen2",
}
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<x>"]
TEXTS = [[" The Plot was góod,\tGoodly 東京 a<x>b 12\n\n3  <mask> [MASK] <y>"], ["the plot was " * 9, "bad " * 9], [""]]
SETTINGS = {
    **{
        key: [True, False]
        for key in (
            "do_lower_case",
            "tokenize_chinese_chars",
            "add_prefix_space",
            "split_by_punct",
            "legacy",
            "add_bos_token",
        )
    },
    **{f"{role}_token": ["<x>"] for role in ("cls", "sep", "eos", "unk", "mask", "own")},
    "strip_accents": [True, False, None],
    "model_max_length": [12],
    "max_len": [9],
    "truncation_side": ["left", "right"],
    "tokenizer_class": ["PreTrainedTokenizerFast"],
    "model_input_names": [["input_ids"], ["input_ids", "token_type_ids"]],
    "additional_special_tokens": [["<y>"]],
    "extra_special_tokens": [{}, {"a_token": "<x>"}],
}


def vocabulary(family):
    if family in ("xlm-roberta", "camembert", "deberta-v2"):
        return {
            "vocab": [
                (piece, -1.0)
                for piece in (*SPECIAL, "[UNK]", "[CLS]", "[SEP]", "▁", "▁the", "▁plot", "▁The", "bad", *"was")
            ]
        }
    if CLASSES[family] == "Llama":
        pieces = [*SPECIAL, "▁", *"was", "▁w", "as", *(f"<0x{byte:02X}>" for byte in range(256))]
        return {"vocab": {piece: n for n, piece in enumerate(pieces)}, "merges": [("▁", "w"), ("a", "s")]}
    if family in ("bert", "distilbert", "mpnet"):
        return {"vocab": {word: number for number, word in enumerate([*WORDS, *SPECIAL, "The", "góod", "東"])}}
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([*TEXTS[1], " 12\n\n" * 9], 280, special_tokens=SPECIAL, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", CLASSES)
def test_tokens_and_segments_match_transformers(tmp_path, family, seed):
    transformers, chance = pytest.importorskip("transformers"), random.Random(f"{family}{seed}")
    saved = getattr(transformers, f"{CLASSES[family]}Tokenizer")(**vocabulary(family), do_lower_case=seed % 2 == 0)
    saved.save_pretrained(tmp_path)
    write_json(tmp_path / "config.json", {"model_type": family})
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    settings = {key: value for key, value in settings.items() if chance.random() > 0.2}
    settings |= {key: chance.choice(values) for key, values in SETTINGS.items() if chance.random() < 0.2}
    write_json(tmp_path / "tokenizer_config.json", settings)
    if chance.random() < 0.3:
        write_json(tmp_path / "added_tokens.json", {"goodly": len(saved)})
    theirs, folder = transformers.AutoTokenizer.from_pretrained(tmp_path), Repository(tmp_path)
    ours = published_tokenizer(Published(folder, folder.config("config.json")), Sentences(), 1000)
    ours.backend.enable_truncation(ours.longest, direction=(ours.backend.truncation or {}).get("direction", "right"))
    for texts in TEXTS:
        found, expected = ours.backend.encode(*texts), theirs(*texts, truncation=True)
        assert found.ids == expected["input_ids"]
        assert (found.type_ids if ours.settings["has_segments"] else None) == expected.get("token_type_ids")
