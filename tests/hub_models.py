"""Tiny Hugging Face folders with seeded weights. Run this file to record what transformers gives for them."""

import json
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

RECORD = Path(__file__).parent / "data" / "hub" / "text.json"
WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", "the", "plot", "was", "good", "bad", "##ly", "act", "##ing", ","]
TEXTS = [["The acting was good"], ["bad [PAD] plot, badly"], ["the plot", "was bad"], ["good plot was bad , " * 30]]
SIZES = {"vocab_size": len(WORDS), "max_position_embeddings": 120, "pad_token_id": 1}
BERT = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
FAMILIES = {
    "bert": ("Bert", BERT | {"hidden_act": "gelu_new"}),
    "distilbert": ("DistilBert", {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12}),
    "roberta": ("Roberta", BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-2}),
    "xlm-roberta": ("XLMRoberta", BERT | {"hidden_act": "relu"}),
    "mpnet": ("MPNet", BERT),
}
HEADS = ("ForSequenceClassification", "Model", "ForMaskedLM")
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
VARIED_TEXTS = [["The Plot was góod, goodly ##ly"], ["good plot was bad , " * 30], ["the plot", "was bad"]]
TOKENIZER, OWN, WHOLE = "tokenizer_config.json", "sentence_bert_config.json", "config_sentence_transformers.json"
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 110}
CASED = {"tokenizer.json": {"normalizer": None, "post_processor": None}}
# The library that reads each variant, and the files that are written over the usual ones.
VARIANTS = {
    "a subclass": ("transformers", {"config.json": {"architectures": ["ToxicityModel"]}}),
    "no segments": ("transformers", {TOKENIZER: {"model_input_names": ["input_ids"], "model_max_length": 110}}),
    "a class without segments": ("transformers", {TOKENIZER: {"tokenizer_class": "DistilBertTokenizer", "max_len": 9}}),
    "the class's own steps": ("transformers", CASED),
    "no class of its own": ("transformers", CASED | {TOKENIZER: PLAIN | {"do_lower_case": True}}),
    "kept accents": ("transformers", {TOKENIZER: {"strip_accents": False, "max_len": 9, "truncation_side": "left"}}),
    "added tokens": ("transformers", CASED | {"added_tokens.json": {"##ly": 10}}),
    "special tokens": ("transformers", CASED | {"special_tokens_map.json": {"cls_token": "[MASK]"}}),
    "an older name": ("SentenceTransformer", {OWN: {}, "sentence_roberta_config.json": {"max_seq_length": 7}}),
    "a call's length": ("SentenceTransformer", {OWN: {"processing_kwargs": {"text": {"max_length": 6}}}}),
    "tokenizer arguments": (
        "SentenceTransformer",
        {OWN: {"max_seq_length": 20, "tokenizer_args": {"model_max_length": 8, "do_lower_case": False}}},
    ),
    "a cross-encoder's prompt": (
        "CrossEncoder",
        {
            "modules.json": [{"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}],
            OWN: {"transformer_task": "sequence-classification", "max_seq_length": 12},
            WHOLE: {"model_type": "CrossEncoder", "prompts": {"a": "act, "}, "default_prompt_name": "a"},
        },
    ),
}


def recorded(name):
    return json.loads(RECORD.read_text())[name]


def config_of(family, head):
    name, sizes = FAMILIES[family]
    labels = {"id2label": {"0": "no", "1": "maybe", "2": "yes"}}
    return {"model_type": family, "architectures": [name + head], **SIZES, **sizes, **labels}


def arrays_of(shapes):
    def array(key, shape):
        return np.random.default_rng(zlib.crc32(key.encode())).normal(0, 0.5, shape) + ("norm.weight" in key.lower())

    return {key: array(key, shape).astype(np.float32) for key, shape in shapes.items()}


def write_json(path, content):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(json.dumps(content))


def write_model(folder, family="bert", head=HEADS[0], shapes=None, **changes):
    write_json(folder / "config.json", config_of(family, head) | changes)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", "model_max_length": 110})
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    save_file(arrays_of(shapes or recorded(family + head)["shapes"]), folder / "model.safetensors")
    return folder


def add_modules(folder):
    kinds = {"": "Transformer", "1": "Pooling", "2": "Dense", "3": "Normalize"}
    modules = [
        {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 9})
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"a": "act, "}, "default_prompt_name": "a"})
    write_json(folder / "1/config.json", {"embedding_dimension": 8, "pooling_mode": MODES})
    write_json(folder / "2/config.json", {"in_features": 48, "out_features": 5})
    arrays = arrays_of({"linear.weight": (5, 48), "linear.bias": (5,)})
    save_file({key: array / 10 for key, array in arrays.items()}, folder / "2/model.safetensors")
    return folder


def write_tokenizer(folder, **changes):
    tokenizer = BertWordPieceTokenizer({word: number for number, word in enumerate(WORDS)})
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()) | changes)


def write_variant(folder, name):
    """Returns the texts that it takes."""
    library, files = VARIANTS[name]
    is_encoder = library == "SentenceTransformer"
    add_modules(write_model(folder, head="Model")) if is_encoder else write_model(folder)
    for file, content in files.items():
        if file == "tokenizer.json":
            write_tokenizer(folder, **content)
        else:
            write_json(folder / file, config_of("bert", HEADS[0]) | content if file == "config.json" else content)
    return VARIED_TEXTS[:2] if is_encoder else VARIED_TEXTS[2:] if library == "CrossEncoder" else VARIED_TEXTS


def record(root):
    import transformers
    from sentence_transformers import CrossEncoder, SentenceTransformer

    content = {}
    for family, head in ((family, head) for family in FAMILIES for head in HEADS):
        kind = getattr(transformers, FAMILIES[family][0] + head)
        state = kind(kind.config_class.from_dict(config_of(family, head))).state_dict()
        shapes = {key: list(array.shape) for key, array in state.items() if "decoder" not in key}
        folder = write_model(root / (family + head), family, head, shapes)
        model = (kind if head == HEADS[0] else transformers.AutoModel).from_pretrained(folder)
        tokenizer, outputs = transformers.BertTokenizer.from_pretrained(folder), []
        for texts in TEXTS:
            given = tokenizer(*texts, truncation=True, return_token_type_ids=family != "roberta", return_tensors="pt")
            output = model(**given)[0][0]
            outputs.append((output if head == HEADS[0] else output.mean(0)).tolist())
        content[family + head] = {"shapes": shapes, "outputs": outputs}
    encoder = SentenceTransformer(str(add_modules(root / "bertModel")))
    content["sentences"] = encoder.encode([texts[0] for texts in TEXTS]).tolist()
    for name, (library, _) in VARIANTS.items():
        rows = write_variant(folder := root / name, name)
        if library == "SentenceTransformer":
            content[name] = SentenceTransformer(str(folder)).encode([texts[0] for texts in rows]).tolist()
        elif library == "CrossEncoder":
            content[name] = CrossEncoder(str(folder)).predict(rows).tolist()
        else:
            model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            given = (tokenizer(*texts, truncation=True, return_tensors="pt") for texts in rows)
            content[name] = [model(**each).logits[0].tolist() for each in given]
    write_json(RECORD, content)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
