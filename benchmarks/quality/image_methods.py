"""Whose map finds the object in a mosaic of four photographs.

A map's score is the share of its positive values that fall on the right tile.
Each tile's target is the logit of the class that the model gives its photograph alone. Chance is 0.25.

    python -m benchmarks image-methods [resnet|vit] [WORD ...]    # only the methods whose names hold one of these words
"""

import sys
from functools import partial
from time import process_time

import numpy as np
import shap
import torch
from captum.attr import IntegratedGradients, LayerGradCam
from PIL import Image, ImageFilter, ImageOps
from skimage import data
from sklearn.datasets import load_sample_image
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil, ViTImageProcessorPil

import nexplain_cli as nx

MODELS = {
    "resnet": ("microsoft/resnet-50", ConvNextImageProcessorPil),
    "vit": ("google/vit-base-patch16-224", ViTImageProcessorPil),
}
PHOTOS = (
    data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0],
    load_sample_image("flower.jpg"), load_sample_image("china.jpg"),
)  # fmt: skip
SIDE, MOSAICS = 224, 6
STEPS, EVALUATIONS = 10, 100  # Captum's default is 50 steps, and SHAP's is 500 evaluations.


class Peer:
    """The model in PyTorch. Each method returns a map for each class, of shape (down, across)."""

    def __init__(self, name, processor):
        self.module = AutoModelForImageClassification.from_pretrained(name).requires_grad_(False)
        self._processor = processor.from_pretrained(name)

    def pixels(self, images):
        return self._processor(images, return_tensors="pt").pixel_values

    def logits(self, pixels):
        return self.module(pixels).logits

    def grad_cam(self, mosaic, classes):
        given = self.pixels(mosaic).requires_grad_()
        norms = [each for name, each in self.module.named_modules() if name.endswith("layernorm_before")]
        if not norms:
            method = LayerGradCam(self.logits, self.module.resnet.encoder.stages[-1])
            return [method.attribute(given, each)[0, 0].detach().numpy() for each in classes]
        # Captum wants maps with their channels first, so the patches go through a layer that holds them so.
        maps = torch.nn.Identity()

        def through_maps(module, inputs, tokens):
            patches = maps(tokens[:, 1:].mT.unflatten(2, (14, 14)))
            return torch.cat([tokens[:, :1], patches.flatten(2).mT], 1)

        with norms[-1].register_forward_hook(through_maps):
            return [LayerGradCam(self.logits, maps).attribute(given, each)[0, 0].detach().numpy() for each in classes]

    def integral(self, mosaic, classes):
        method, given = IntegratedGradients(self.logits), self.pixels(mosaic)
        scores = (method.attribute(given, target=each, n_steps=STEPS, internal_batch_size=2) for each in classes)
        return [each[0].reshape(3, 14, 16, 14, 16).sum((0, 2, 4)).numpy() for each in scores]

    def partition(self, mosaic, classes):
        """The mask is SHAP's usual `blur(128,128)`, made without OpenCV. One run serves all four classes."""
        given, blurred = self.pixels([mosaic, mosaic.filter(ImageFilter.BoxBlur(64))]).permute(0, 2, 3, 1).numpy()

        def model(images):
            return self.logits(torch.tensor(images, dtype=torch.float32).permute(0, 3, 1, 2))[:, classes].numpy()

        explainer = shap.PartitionExplainer(model, shap.maskers.Image(blurred))
        values = explainer(given[None], max_evals=EVALUATIONS, batch_size=10, silent=True).values
        return list(np.moveaxis(values[0].sum(axis=2), 2, 0))


def own_maps(explain, model, mosaic, classes):
    results = (explain(model, mosaic, target=each) for each in classes)
    return [result.scores.reshape(round(result.scores.size**0.5), -1) for result in results]


def square(photo, side):
    return ImageOps.fit(Image.fromarray(photo), (side, side), Image.BICUBIC)


def share_on_tile(scores, place):
    """A cell that lies across two tiles counts half for each."""
    raised = scores.clip(0).repeat(2, axis=0).repeat(2, axis=1)
    tiles = raised.reshape(2, len(scores), 2, -1).sum(axis=(1, 3))
    return tiles.flat[place] / tiles.sum() if tiles.any() else 0.25


def compare(name, processor, words):
    model, peer = nx.load_model(f"hf:{name}"), Peer(name, processor)
    classes = nx.predict(model, [square(photo, SIDE) for photo in PHOTOS]).argmax(axis=1)
    methods = {
        "`cam`": partial(own_maps, nx.explain, model),
        "`grad-cam`": partial(own_maps, partial(nx.explain, method="grad-cam"), model),
        "`deeplift`": partial(own_maps, partial(nx.explain, method="deeplift"), model),
        "`contrib --parts patch`": partial(own_maps, partial(nx.contrib, parts="patch"), model),
        "Captum's `LayerGradCam`": peer.grad_cam,
        "Captum's `IntegratedGradients`": peer.integral,
        "SHAP's `PartitionExplainer`": peer.partition,
    }
    print(f"\n| {name} | Share | Processor seconds a call |\n|---|--:|--:|")
    for title, method in methods.items():
        if words and not any(word in title for word in words):
            continue
        shares, started = [], process_time()
        for first in range(MOSAICS):
            chosen = (first + np.array([0, 1, 3, 4])) % len(PHOTOS)  # Each photograph has each place once.
            tiles = [np.asarray(square(PHOTOS[each], SIDE // 2)) for each in chosen]
            mosaic = Image.fromarray(np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]))
            shares += [share_on_tile(each, n) for n, each in enumerate(method(mosaic, classes[chosen].tolist()))]
        seconds = (process_time() - started) / (MOSAICS if method == peer.partition else len(shares))
        error = np.std(shares, ddof=1) / len(shares) ** 0.5
        print(f"| {title} | {np.mean(shares):.2f} ± {error:.2f} | {seconds:.2g} |", flush=True)


if __name__ == "__main__":
    for key in [word for word in sys.argv[1:] if word in MODELS] or MODELS:
        compare(*MODELS[key], [word for word in sys.argv[1:] if word not in MODELS])
