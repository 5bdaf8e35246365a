"""The methods for text beside Captum's and SHAP's, on a model with a planted word.

The first two blocks of MiniLM are fine-tuned on the made-up reviews of the
sample model, in which one more word makes any review positive. PyTorch judges every method.

    python -m benchmarks text-methods [--reviews N]
"""

import argparse
import math
import re
import sys
from functools import partial
from time import process_time

import numpy as np
import shap
import torch
from captum.attr import LayerIntegratedGradients
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import nexplain_cli as nx
from benchmarks.shared.folders import SAMPLES

sys.path.append(str(SAMPLES))
from opinions import drawn

ENCODER, PLANTED = "sentence-transformers/all-MiniLM-L6-v2", "popcorn"
STEPS, BATCH, SHARES = 200, 32, (0.1, 0.2, 0.4)
OURS = ("shapley", "occlusion", "contrib", "integrated-gradients", "deeplift", "input-x-gradient")

torch.manual_seed(0)
random = np.random.default_rng(0)
tokenizer = AutoTokenizer.from_pretrained(ENCODER)
network = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_hidden_layers=2)


def reviews(count, seed):
    """Returns each review's words, and whether it is positive."""
    return [(re.findall(r"\w+|\S", text), label == "positive") for text, label in drawn(count, seed)]


def planted(words):
    place = random.integers(len(words))
    return [*words[:place], PLANTED, *words[place:]]


def log_odds(texts):
    logits = network(**tokenizer(list(map(str, texts)), padding=True, return_tensors="pt")).logits
    return logits[:, 1] - logits[:, 0]


@torch.no_grad()
def judged(texts):
    return log_odds(texts).numpy()


def train():
    network.bert.embeddings.requires_grad_(False)
    optimiser = torch.optim.AdamW([each for each in network.train().parameters() if each.requires_grad], 3e-4)
    for step in range(1, STEPS + 1):
        batch = [(planted(words), True) if random.random() < 0.15 else (words, y) for words, y in reviews(BATCH, step)]
        texts, labels = [" ".join(words) for words, _ in batch], torch.tensor([float(y) for _, y in batch])
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(log_odds(texts), labels).backward()
        optimiser.step()
    network.eval().requires_grad_(False)


def by_word(text, by_token):
    return np.bincount(tokenizer(text).word_ids()[1:-1], by_token[1:-1])


def ours(model, method, texts):
    result = nx.contrib(model, texts) if method == "contrib" else nx.explain(model, texts, method=method)
    return [np.array([part["score"] for part in parts]) for parts in result.parts]


def captum(texts):
    method = LayerIntegratedGradients(lambda ids: network(ids).logits.diff()[:, 0], network.bert.embeddings)
    for text in texts:
        padded = (ids := tokenizer(text, return_tensors="pt")["input_ids"]).clone()
        padded[:, 1:-1] = tokenizer.pad_token_id
        yield by_word(text, method.attribute(ids, padded, n_steps=50)[0].sum(dim=1).numpy())


def partition(texts):
    return map(by_word, texts, shap.Explainer(judged, tokenizer)(texts, silent=True).values)


def gap(text, scores, filler):
    """Returns the predicted class's margin without the words that support it least, less that without the most."""
    words, side = text.split(), np.sign(judged([text])[0])
    ranks = np.argsort(np.argsort(-side * scores, kind="stable"))
    counts = [math.ceil(share * len(words)) for share in SHARES]
    removals = [ranks >= len(words) - count for count in counts] + [ranks < count for count in counts]
    least, most = side * judged([" ".join(np.where(gone, filler, words)) for gone in removals]).reshape(2, -1)
    return np.mean(least - most)


def with_error(values):
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, default=100, help="without the planted word, and as many with it")
    count = parser.parse_args().reviews
    train()
    unseen = reviews(4 * count, 0)
    plain = [" ".join(words) for words, _ in unseen[:count]]
    negative = [words for words, is_positive in unseen[count:] if not is_positive][:count]
    marked = [" ".join(planted(words)) for words in negative]
    right = np.mean((judged(plain) > 0) == [y for _, y in unseen[:count]])
    decided = np.mean((judged(marked) > 0) & (judged(map(" ".join, negative)) < 0))
    print(
        f"The model gets {right:.0%} of the reviews right, and the planted word reverses {decided:.0%} of "
        f"{len(marked)}."
    )
    model = nx.load_model((network, tokenizer))
    methods = {f"`{method}`": partial(ours, model, method) for method in OURS}
    methods["Captum's layer integrated gradients, from padding, 50 steps"] = captum
    methods["SHAP's partition explainer, with mask tokens"] = partition
    methods["A random order"] = lambda texts: [random.random(len(text.split())) for text in texts]
    print(
        "| Method | Gap, deleting | Gap, masking | Planted word first | Its share | Seconds |\n|---" + "|--:" * 5 + "|"
    )
    for name, explain in methods.items():
        of_plain, start = list(explain(plain)), process_time()
        of_marked = list(explain(marked))
        seconds = (process_time() - start) / len(marked)
        gaps = [
            with_error(list(map(partial(gap, filler=each), plain, of_plain))) for each in ("", tokenizer.mask_token)
        ]
        places = [text.split().index(PLANTED) for text in marked]
        first = np.mean([scores.argmax() == place for scores, place in zip(of_marked, places, strict=True)])
        share = np.mean([scores[place] / abs(scores).sum() for scores, place in zip(of_marked, places, strict=True)])
        print(f"| {name} | {' | '.join(gaps)} | {first:.0%} | {share:.0%} | {seconds:.3f} |", flush=True)


if __name__ == "__main__":
    main()
