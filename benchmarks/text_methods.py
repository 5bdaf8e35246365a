"""Faithfulness and time of each method on DistilBERT (SST-2), beside Captum's layer integrated gradients.

Needs torch, transformers and captum.
Every method explains the predicted logit minus the other. The gap is that margin after deleting the least important
10, 20 and 40% of the words, minus the margin after deleting the most important, averaged; more is better.

    python benchmarks/text_methods.py [--reviews N]
"""

import argparse
import math
from functools import partial
from time import perf_counter

import numpy as np
from reviews import REPOSITORY, REVIEWS

import nexplain_cli as nx
from nexplain_cli.core.rows import Rows
from nexplain_cli.media.text import without_words
from nexplain_cli.methods.features import shapley

SHARES = (0.1, 0.2, 0.4)
# By default a short review gets exact Shapley values, which take up to a minute. With no time for that, it samples.
shapley.SECONDS_PER_ROW = 0
OURS = {
    "`contrib`": None,
    "`integrated-gradients`": {},
    "`deeplift`": {"method": "deeplift"},
    "`occlusion`": {"method": "occlusion"},
    "`shapley`, 4 samples": {"method": "shapley", "samples": 4},
    "`gradient-shap`, 32 samples": {"method": "gradient-shap", "samples": 32},
    "`input-x-gradient`": {"method": "input-x-gradient"},
    "`saliency`": {"method": "saliency"},
}


def ours(model, options, text, parts, label):
    target = {"target": label, "versus": 1 - label}
    explain = nx.contrib if options is None else partial(nx.feature_importance, **options)
    return explain(model, [text], **target).scores[0]


def captum_method():
    import torch
    from captum.attr import LayerIntegratedGradients
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    network = AutoModelForSequenceClassification.from_pretrained(REPOSITORY).eval()

    def margin(ids, label):
        logits = network(ids).logits
        return logits[:, label] - logits[:, 1 - label]

    method = LayerIntegratedGradients(margin, network.distilbert.embeddings)

    def explain(text, parts, label):
        encoded = tokenizer(text, return_tensors="pt")
        ids, words = encoded["input_ids"], np.array(encoded.word_ids()[1:-1])
        padded = ids.clone()
        padded[:, 1:-1] = tokenizer.pad_token_id
        scores = method.attribute(ids, padded, additional_forward_args=(label,), n_steps=50)
        return np.bincount(words, torch.sum(scores, dim=2)[0, 1:-1].detach().numpy(), len(parts))

    return explain


def margins(model, texts, label):
    logits = nx.predict(model, texts)
    return logits[:, label] - logits[:, 1 - label]


def gap(model, text, parts, label, scores):
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    counts = [math.ceil(share * len(parts)) for share in SHARES]
    removals = [ranks >= len(parts) - count for count in counts] + [ranks < count for count in counts]
    texts = [without_words([text], model.features, parts, removed)[0] for removed in removals]
    least, most = margins(model, texts, label).reshape(2, -1)
    return float(np.mean(least - most))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, default=len(REVIEWS), help="use only the first few")
    texts = REVIEWS[: parser.parse_args().reviews]
    model = nx.load_model(f"hf:{REPOSITORY}")
    rows = Rows(np.arange(len(texts)), np.array(texts, object)[:, None])
    parts = [next(model.by_size(row))[1].medium.segmentations(row)[0].parts for row in rows.split(1)]
    cases = list(zip(texts, parts, nx.predict(model, texts).argmax(axis=1).tolist(), strict=True))
    random = np.random.default_rng(0)
    methods = {name: partial(ours, model, options) for name, options in OURS.items()}
    methods["Captum's layer integrated gradients, from the pad token, 50 steps"] = captum_method()
    methods["A random order"] = lambda text, parts, label: random.random(len(parts))
    print("| Method | Gap | Standard error | Seconds a review |\n|---|---|---|---|")
    for name, explain in methods.items():
        gaps, seconds = [], []
        for case in cases:
            start = perf_counter()
            scores = explain(*case)
            seconds.append(perf_counter() - start)
            gaps.append(gap(model, *case, scores))
        error = np.std(gaps, ddof=1) / len(gaps) ** 0.5
        print(f"| {name} | {np.mean(gaps):.1f} | {error:.1f} | {np.median(seconds):.2f} |", flush=True)


if __name__ == "__main__":
    main()
