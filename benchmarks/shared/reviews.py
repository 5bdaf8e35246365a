"""Short film reviews for the benchmarks on DistilBERT. A language model wrote them."""

import numpy as np

REPOSITORY = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = [
    "The acting was superb, but the plot dragged.",
    "A warm and funny film that earns its ending.",
    "Two tedious hours with nobody worth caring about.",
    "It starts slowly, then becomes quite wonderful.",
    "The jokes are stale and the cast looks bored.",
    "Beautifully shot, with a score that lingers for days.",
    "I wanted to like it, but the script is a mess.",
    "Her best performance in years lifts a thin story.",
    "Loud, clumsy and far too pleased with itself.",
    "A small film with a very generous heart.",
    "The twist is obvious and the dialogue is wooden.",
    "Not perfect, yet I smiled from start to finish.",
]


def mixed(count: int) -> list[str]:
    """Of 5 to 35 of the reviews' words, as SST-2's sentences have."""
    random, words = np.random.default_rng(0), " ".join(REVIEWS).split()
    return [" ".join(random.choice(words, length)) for length in random.integers(5, 36, count)]
