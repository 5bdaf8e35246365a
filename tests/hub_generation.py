"""Tiny language models and chat templates. Run this file to record what transformers writes with them."""

import json
from pathlib import Path

import hub_families
from hub_families import LETTERS
from hub_models import write_json

RECORD = Path(__file__).parent / "data" / "hub" / "generation.json"
DECODERS = ("gpt2", "llama", "llama 3", "mistral", "qwen2, a window", "qwen3")
PROMPTS, TOKENS = ["a quick brown fox", "a quick bad dog", "x"], 20
# What generation_config.json holds, if there is one. config.json names the letter l as the end.
SETTINGS = {
    "no file": None,
    "no end": {"do_sample": True, "temperature": 0.6},
    "two ends": {"eos_token_id": [LETTERS.index("k"), LETTERS.index("w")]},
    "a penalty": {"repetition_penalty": 1.8},
}
MESSAGE = ' \n Is "it" <so>?\n\nYes. \n'
TURNS = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"
TRIMMING = """{{ bos_token }}
{% set state = namespace(turns=0) %}
{% for message in messages %}
    {% if message['role'] not in ('user', 'assistant') %}
        {{ raise_exception('Unknown role') }}
    {% endif %}
    {% set state.turns = state.turns + 1 %}
    {{ message['content'] | trim + eos_token }}
    {% break %}
{% endfor %}
{% if tools is not none or documents is not none or enable_thinking is defined %}tools{% endif %}
{% if add_generation_prompt %}{% generation %}{{ state.turns }}{% endgeneration %}{% endif %}
{{ {'b': '<é>', 'a': [1]} | tojson(indent=1) }}{{ strftime_now('%%') }}{{ unknown_token }}
"""
# The template in tokenizer_config.json, and that in chat_template.jinja.
TEMPLATES = {
    "plain": (TURNS, None),
    "trimming": (None, TRIMMING),
    "one side": ("{{ messages[0].content.lstrip() }}|", None),
    "named": ([{"name": "tool_use", "template": "no"}, {"name": "default", "template": TURNS + "!"}], None),
    "both": ("no", TURNS + "?\r\n."),
}


def recorded(name):
    return json.loads(RECORD.read_text())[name]


def write_model(folder, case="llama", settings=None):
    shapes = {key: shape for key, shape in hub_families.recorded(case)["shapes"].items() if key != "score.weight"}
    head, changes = (
        "LMHeadModel" if case == "gpt2" else "ForCausalLM",
        {"bos_token_id": 0, "tie_word_embeddings": False},
    )
    shapes["lm_head.weight"] = [len(LETTERS), 8]
    hub_families.write_model(folder, case, head, shapes, eos_token_id=LETTERS.index("l"), **changes)
    if settings is not None:
        write_json(folder / "generation_config.json", settings)
    return folder


def write_templates(folder, in_config, in_file=None):
    special = {"bos_token": "a", "eos_token": {"__type": "AddedToken", "content": LETTERS[0]}}
    write_json(write_model(folder) / "tokenizer_config.json", {"chat_template": in_config, **special})
    if in_file is not None:
        (folder / "chat_template.jinja").write_bytes(in_file.encode())
    return folder


def record(root):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def answers(folder):
        model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        ends = model.generation_config.eos_token_id
        for ids in (tokenizer(prompt, return_tensors="pt").input_ids for prompt in PROMPTS):
            new = model.generate(ids, max_new_tokens=TOKENS, do_sample=False)[0, ids.shape[1] :].tolist()
            yield tokenizer.decode(new[:-1] if new[-1] in (ends if isinstance(ends, list) else [ends]) else new)

    content = {case: list(answers(write_model(root / case, case, SETTINGS["no end"]))) for case in DECODERS}
    content |= {name: list(answers(write_model(root / name, "llama", each))) for name, each in SETTINGS.items()}
    for name, sources in TEMPLATES.items():
        tokenizer = AutoTokenizer.from_pretrained(write_templates(root / name, *sources))
        chat = [{"role": "user", "content": MESSAGE}]
        content[name] = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    write_json(RECORD, content)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
