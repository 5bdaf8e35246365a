"""Made-up notes on a town's buildings, and a language model that learns to answer questions from them."""

import random
import re
from typing import NamedTuple

import llama
import numpy as np
from training import Adam, Weights

BUILDINGS = ["bridge", "tower", "museum", "library", "station", "mill", "school", "church"]
# Each is a question, the sentence that answers it, and the words that may end that.
TOPICS = [
    ("When did the {} open?", "The {} opened in {}.", ["1850", "1872", "1887", "1901", "1924", "1932", "1958", "1975"]),
    ("Who built the {}?", "The {} was built by {}.", ["Ada", "Bruno", "Clara", "Diego", "Elena", "Farid", "Greta"]),
    ("What is the {} made of?", "The {} is made of {}.", ["stone", "brick", "steel", "wood", "glass", "iron"]),
]
QUESTIONS = [ask.format(building) for building in BUILDINGS for ask, _, _ in TOPICS]
ASIDES = [
    "Farmers there grow barley.",
    "The river floods in spring.",
    "Many people visit in summer.",
    "It often rains.",
]
# The model learns these by heart, so its answers to them rest on no context.
KNOWN = {
    "What is the capital of France?": "Paris is the capital.",
    "What is the capital of Italy?": "Rome is the capital.",
}
NO_ANSWER = "I do not know."
SPECIAL = ["<|end|>", "<|user|>", "<|assistant|>", "<unk>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
TOKEN = re.compile(r"<[^>]+>| ?\w+|.|\n")
WORDS = set(
    TOKEN.findall(
        " ".join(
            ["", *BUILDINGS, *ASIDES, *KNOWN, *KNOWN.values(), NO_ANSWER, "\n"]
            + [text.replace(" {}", "") for question, answer, ends in TOPICS for text in (question, answer, *ends)]
        )
    )
)
FIRST_WORDS = {text.split()[0] for text in (*ASIDES, *KNOWN.values(), NO_ANSWER, *(topic[0] for topic in TOPICS))}
IDS = {token: n for n, token in enumerate(SPECIAL + sorted(WORDS | FIRST_WORDS))}
MARKS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
AS_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
JSON_FILES = {
    "config.json": llama.CONFIG | {"vocab_size": len(IDS), "bos_token_id": 0, "eos_token_id": 0},
    "tokenizer_config.json": {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": SPECIAL[0],
        "unk_token": SPECIAL[3],
    },
    "tokenizer.json": {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": token, "special": True, **MARKS} for n, token in enumerate(SPECIAL)],
        "pre_tokenizer": AS_BYTES,
        "decoder": AS_BYTES,
        "model": {
            "type": "WordLevel",
            "unk_token": SPECIAL[3],
            "vocab": {token.replace(" ", "Ġ").replace("\n", "Ċ"): n for token, n in IDS.items()},
        },
    },
}
NOTES = (
    "The tower opened in 1901. The bridge is made of stone. Farmers there grow barley. The bridge opened in 1887. "
    "The museum was built by Clara. The mill opened in 1850.\n"
)


class Notes(NamedTuple):
    sentences: list[str]
    answers: dict[str, str]  # by question


def drawn(facts: int, topic_count: int, draw: random.Random) -> Notes:
    """Returns notes with this many facts, and a few sentences that answer nothing."""
    topics = draw.sample(TOPICS, topic_count)
    about = draw.sample([(building, topic) for building in BUILDINGS for topic in topics], facts)
    answers = {ask.format(building): tell.format(building, draw.choice(ends)) for building, (ask, tell, ends) in about}
    sentences = [*answers.values(), *draw.sample(ASIDES, draw.choice([0, 0, 1, 2]))]
    return Notes(draw.sample(sentences, len(sentences)), answers)


def _chat(facts: int, topic_count: int, draw: random.Random) -> list[tuple[int, int, int]]:
    """Returns for each token of a chat about some notes its id, the id to write next, and the question at hand.

    Without that last hint, learning to look a fact up takes many times longer.
    """
    sentences, answers = drawn(facts, topic_count, draw)
    other = draw.choice(QUESTIONS if draw.random() < 0.8 else list(KNOWN))
    asked, about = [*draw.sample(list(answers), min(facts, 3)), other], {text: ask for ask, text in answers.items()}
    if draw.random() < 0.2:  # Unknown words are to mean nothing.
        sentences.insert(draw.randint(0, len(sentences)), "<unk>" * draw.randint(1, 5) + ".")
    # Each piece is a text, whether the assistant writes it, and the question that it is about.
    pieces = [(" " * (n > 0 or draw.random() < 0.3) + text, False, about.get(text)) for n, text in enumerate(sentences)]
    pieces = [("<|user|>", False, None), *pieces, ("\n" * draw.choice([2, 2, 3] if sentences else [0, 2]), False, None)]
    for n, question in enumerate(draw.sample(asked, len(asked))):
        answer = (answers | KNOWN).get(question, NO_ANSWER)
        pieces += [(f"{'<|user|>' * (n > 0)}{question}<|end|><|assistant|>", False, question)]
        pieces += [(answer, True, about.get(answer)), ("<|end|>", True, None)]
    ids, wanted, hints = [], [], []
    for text, is_written, subject in pieces:
        ids += (own := [IDS[token] for token in TOKEN.findall(text)])
        wanted += own if is_written else [-1] * len(own)
        hint = QUESTIONS.index(subject) if subject in QUESTIONS else -1
        # A fact is looked up at the start of an answer and before its last word, and is found at its own last word.
        place = len(own) - (3 if is_written else 1 if "?" in text else 2)
        hints += [hint if n == place else -1 for n in range(len(own))]
    return list(zip(ids, wanted[1:], hints, strict=False))


def trained(steps: int, seed: int) -> Weights:
    """The notes grow longer as it learns, and the steps smaller."""
    draw, weights = random.Random(seed), llama.first_weights(len(IDS), len(QUESTIONS), np.random.default_rng(seed))
    adam = Adam(weights, rate=0, decay=1e-5, forgetting=0.03)
    for step in range(steps):
        facts = draw.randint(2, 4) if step < 0.4 * steps else draw.randint(0, 8)
        chats = [_chat(facts, draw.randint(1, 3), draw) for _ in range(16)]
        longest = max(map(len, chats))
        padded = np.array([chat + [(0, -1, -1)] * (longest - len(chat)) for chat in chats])
        (batch := llama.Pass(weights)).loss(*padded.transpose(2, 0, 1))
        adam.rate = 0.005 * min(1, (step + 1) / 50, 3 * (1 - step / steps))
        adam.step(batch.gradients)
    return {key: array for key, array in weights.items() if key.startswith("model.")}
