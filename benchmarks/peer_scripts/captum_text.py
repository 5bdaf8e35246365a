"""What a user would write for DistilBERT in place of each command: captum_text.py JOB REPOSITORY INPUT OUTPUT."""

import csv
import sys
from collections import Counter
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH = 32

job, repository, source, destination = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(repository, local_files_only=True)
model = AutoModelForSequenceClassification.from_pretrained(repository, local_files_only=True).requires_grad_(False)
texts, lines = Path(source).read_text(encoding="utf-8").splitlines(), []


def add_words(row: int, words: list[int | None], scores: torch.Tensor, value: float) -> None:
    totals: Counter[int | None] = Counter()
    for word, score in zip(words, scores.tolist(), strict=True):
        totals[word] += score
    lines.extend((row, value, total) for word, total in totals.items() if word is not None)


if job == "integrated-gradients":
    from captum.attr import LayerIntegratedGradients

    method = LayerIntegratedGradients(lambda ids: model(ids).logits, model.get_input_embeddings())
    for row, text in enumerate(texts):
        encoded = tokenizer(text, return_tensors="pt")
        masked = encoded["input_ids"].clone()
        masked[:, 1:-1] = tokenizer.mask_token_id
        value, label = model(encoded["input_ids"]).logits[0].max(dim=0)
        scores = method.attribute(encoded["input_ids"], masked, target=int(label), n_steps=50)
        add_words(row, encoded.word_ids(), scores[0].sum(dim=1), float(value))
else:
    lengths = torch.tensor(list(map(len, tokenizer(texts)["input_ids"])))
    for rows in lengths.argsort().split(BATCH):
        encoded = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        vectors = model.get_input_embeddings()(encoded["input_ids"]).requires_grad_()
        values = model(inputs_embeds=vectors, attention_mask=encoded["attention_mask"]).logits.max(dim=1).values
        scores = (torch.autograd.grad(values.sum(), vectors)[0] * vectors).sum(dim=2)
        for n, row in enumerate(rows.tolist()):
            add_words(row, encoded.word_ids(n), scores[n], values[n].item())
with Path(destination).open("w", newline="") as file:
    csv.writer(file).writerows([("row", "value", "score"), *sorted(lines, key=lambda line: line[0])])
