"""DistilBERT, ResNet-50 and SmolLM2 in float32, beside PyTorch, transformers and Captum.

    python -m benchmarks published [WORD ...]

Words choose the jobs whose titles hold them.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from skimage import data
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

import nexplain_cli as nx
from benchmarks.shared.folders import PEER_SCRIPTS
from benchmarks.shared.processes import NEXPLAIN, output_of
from benchmarks.shared.races import Contest, race, within
from benchmarks.shared.reviews import REPOSITORY, REVIEWS, mixed
from nexplain_cli.engine.walks import forward, vjp

RESNET, SMOL = "microsoft/resnet-50", "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCE = "The plot was not great, but the acting kept me watching throughout."
WRITTEN_TOKENS = 64


def on_texts(command: str, texts: list[str], job: str, folder: Path) -> Contest:
    source, ours, theirs = folder / "texts.txt", folder / "ours.csv", folder / "theirs.csv"
    source.write_text("\n".join(texts), encoding="utf-8")
    files = ["--weights", f"hf:{REPOSITORY}", "--input", source, "--output", ours]

    def agree(ours: Path, theirs: Path) -> str:
        """Where the methods differ, the logits must agree, and the command checks that its scores add up to them."""
        column, limit = ("score", 2e-2) if job in command else ("value", 1e-5)
        return f"{within(limit)(pd.read_csv(ours)[column], pd.read_csv(theirs)[column])} in the {column}s"

    return Contest(
        [partial(output_of, ours, *NEXPLAIN, *command.split(), "--target", "predicted", *files)],
        {job: partial(output_of, theirs, PEER_SCRIPTS / "captum_text.py", job, REPOSITORY, source, theirs)},
        agree,
    )


def text_gradient(count: int, length: int, folder: Path) -> Contest:
    """Both sides find input times gradient for each token, from texts of one length."""
    tokenizer, model = AutoTokenizer.from_pretrained(REPOSITORY), nx.load_model(f"hf:{REPOSITORY}")
    network = AutoModelForSequenceClassification.from_pretrained(REPOSITORY).requires_grad_(False)
    words = [word for word in " ".join(REVIEWS).split() if len(tokenizer.tokenize(word)) == 1]
    texts = list(map(" ".join, np.random.default_rng(0).choice(words, (count, length - 2))))

    def pytorch(batch: int) -> Tensor:
        scores = []
        for ids in tokenizer(texts, return_tensors="pt")["input_ids"].split(batch):
            vectors = network.get_input_embeddings()(ids).requires_grad_()
            (gradients,) = torch.autograd.grad(network(inputs_embeds=vectors).logits[:, 1].sum(), vectors)
            scores.append((gradients * vectors).sum(dim=2)[:, 1:-1].detach())
        return torch.cat(scores)

    return Contest(
        [lambda: nx.feature_importance(model, texts, method="input-x-gradient", target=1).scores],
        {f"batches of {n}": partial(pytorch, n) for n in (count, count // 4)},
        within(1e-3),
    )


def on_photograph(folder: Path) -> Contest:
    photo, ours, theirs = folder / "cat.jpg", folder / "ours.json", folder / "theirs.json"
    Image.fromarray(data.chelsea()).save(photo)
    files = ["--weights", f"hf:{RESNET}", "--input", photo, "--output", ours]

    def agree(ours: Path, theirs: Path) -> str:
        """Behind a mean pool, Grad-CAM is the positive part of the same map of the predicted logit."""
        (explanation,) = json.loads(ours.read_text())["explanations"]
        return within(1e-3)([max(part["score"], 0) for part in explanation["parts"]], json.loads(theirs.read_text()))

    return Contest(
        [partial(output_of, ours, *NEXPLAIN, "feature-importance", "--target", "predicted", *files)],
        {"LayerGradCam": partial(output_of, theirs, PEER_SCRIPTS / "captum_grad_cam.py", RESNET, photo, theirs)},
        agree,
    )


def image_gradient(folder: Path) -> Contest:
    """This times the engine alone, since no public function returns a bare gradient."""
    network = nx.load_model(f"hf:{RESNET}").network
    pixels = np.random.default_rng(0).normal(size=(1, *network.input_shape)).astype(np.float32)
    seed = np.eye(1, network.output_size, dtype=np.float32)

    def in_torch(order: torch.memory_format) -> Callable[[], Tensor]:
        peer = AutoModelForImageClassification.from_pretrained(RESNET).requires_grad_(False).to(memory_format=order)
        given = torch.tensor(pixels).contiguous(memory_format=order).requires_grad_()
        return lambda: torch.autograd.grad(peer(given).logits[0, 0], given)[0]

    return Contest(
        [lambda: vjp(forward(network, pixels, keep=network.for_backward), seed)],
        {"channels first": in_torch(torch.contiguous_format), "channels last": in_torch(torch.channels_last)},
        within(2e-2),
    )


def generation(folder: Path) -> Contest:
    network = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).eval()
    tokenizer, model = AutoTokenizer.from_pretrained(SMOL), nx.load_model(f"hf:{SMOL}")
    chat = [{"role": "user", "content": (message := "Write a long story about a bridge.")}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]

    def by_transformers() -> str:
        new = network.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=WRITTEN_TOKENS, do_sample=False)
        assert new.shape[1] == ids.shape[1] + WRITTEN_TOKENS, "the answer ends early"
        return tokenizer.decode(new[0, ids.shape[1] :])

    def agree(ours: str, theirs: str) -> str:
        assert ours == theirs, "the answers differ"
        return "the same text"

    return Contest(
        [lambda: nx.predict(model, [message], generate=WRITTEN_TOKENS)[0, 0]], {"greedy": by_transformers}, agree
    )


INTEGRAL = "integrated-gradients"
JOBS = {
    "One sentence, the default, whole process": partial(on_texts, "feature-importance", [SENTENCE], INTEGRAL),
    "One sentence, integrated gradients, whole process": partial(
        on_texts, f"feature-importance --method {INTEGRAL}", REVIEWS[:1], INTEGRAL
    ),
    "300 sentences, `contrib`, whole process": partial(on_texts, "contrib", mixed(300), "gradients"),
    "A gradient through DistilBERT, 8 texts of 256 tokens": partial(text_gradient, 8, 256),
    "One photograph, the default, whole process": on_photograph,
    "A gradient through ResNet-50": image_gradient,
    f"Writing {WRITTEN_TOKENS} tokens with SmolLM2": generation,
}


if __name__ == "__main__":
    race(JOBS)
