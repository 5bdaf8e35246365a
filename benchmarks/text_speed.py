"""The default explanation of a sentence and of a long review on DistilBERT, as whole processes.

Needs torch, transformers and captum.

    python benchmarks/text_speed.py [--runs N]
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

from reviews import REPOSITORY, REVIEWS

SENTENCE = "The plot was not great, but the acting kept me watching throughout."
REVIEW = " ".join(islice(cycle(" ".join(REVIEWS).split()), 300))
CAPTUM = Path(__file__).with_name("captum_text.py")


def seconds(*arguments: object) -> float:
    start = perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return perf_counter() - start


def ours(text: str) -> float:
    return seconds("-m", "nexplain_cli", "feature-importance", "--weights", f"hf:{REPOSITORY}", "--text", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of the sentence, of which the best counts")
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "sentence.txt")).write_text(SENTENCE)
        captum = CAPTUM, "integrated-gradients", REPOSITORY, source, Path(folder, "scores.csv")
        turns = [(ours(SENTENCE), seconds(*captum)) for _ in range(parser.parse_args().runs)]
    own, theirs = map(min, zip(*turns, strict=True))
    print(
        f"A sentence of 12 words: {own:.2f} s; Captum's layer integrated gradients: {theirs:.2f} s; {theirs / own:.1f}×"
    )
    print(f"A review of 300 words: {ours(REVIEW):.1f} s")


if __name__ == "__main__":
    main()
