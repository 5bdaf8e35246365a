"""Faithfulness and time of each method on ResNet-50, over photographs that scikit-image and scikit-learn bundle.

Every method scores the predicted logit on 7 x 7 patches, which is Grad-CAM's own grid. The gap is that logit after the
lowest-scoring 10, 20 and 40% of the patches are painted grey, minus the logit after the highest-scoring are, averaged;
more is better, and a random order expects 0. Grey is no method's baseline here.

    python benchmarks/image_methods.py [WORD ...]    # only the methods whose names hold one of these words
"""

import math
import sys
from functools import partial
from time import perf_counter

import numpy as np
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

import nexplain_cli as nx

SHARES, GREY, PATCH = (0.1, 0.2, 0.4), (124, 116, 104), 32
METHODS = {
    "`integrated-gradients`": {},
    "`deeplift`": {"method": "deeplift"},
    "`deeplift --baseline black`": {"method": "deeplift", "baseline": "black"},
    "`grad-cam`": {"method": "grad-cam"},
    "`occlusion`": {"method": "occlusion"},
    "`shapley --samples 2`": {"method": "shapley", "samples": 2},
    "`gradient-shap --samples 16`": {"method": "gradient-shap", "samples": 16},
    "`saliency`": {"method": "saliency"},
    "`contrib`": None,
}


def painted(photo, boxes):
    photo = photo.copy()
    for box in boxes:
        photo.paste(GREY, tuple(box))
    return photo


def gap(model, photo, boxes, label, scores):
    order, counts = np.argsort(-scores, kind="stable"), [math.ceil(share * len(scores)) for share in SHARES]
    removals = [order[-count:] for count in counts] + [order[:count] for count in counts]
    logits = nx.predict(model, [painted(photo, boxes[removed].tolist()) for removed in removals])[:, label]
    return float(logits[: len(SHARES)].mean() - logits[len(SHARES) :].mean())


def main():
    model = nx.load_model("hf:microsoft/resnet-50")
    pixels = (data.chelsea(), data.coffee(), data.rocket(), load_sample_image("china.jpg"))
    photos = list(map(Image.fromarray, pixels))
    labels = nx.predict(model, photos).argmax(axis=1)
    print("| Method | Gap | Standard error | Seconds a photograph |\n|---|---|---|---|")
    for name, options in METHODS.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        explain = nx.contrib if options is None else partial(nx.feature_importance, **options)
        gaps, seconds = [], []
        for photo, label in zip(photos, labels, strict=True):
            start = perf_counter()
            result = explain(model, photo, target="predicted", patch=PATCH)
            seconds.append(perf_counter() - start)
            gaps.append(gap(model, photo, np.array([part["box"] for part in result.parts[0]]), label, result.scores[0]))
        error = np.std(gaps, ddof=1) / len(gaps) ** 0.5
        print(f"| {name} | {np.mean(gaps):.1f} | {error:.1f} | {np.median(seconds):.2g} |", flush=True)


if __name__ == "__main__":
    main()
