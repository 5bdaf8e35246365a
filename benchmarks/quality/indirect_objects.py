"""The heads of GPT-2 that name an indirect object, as Wang and others (2023) found them.

Their name movers 9.9 and 9.6 write most for the right name, and their negative movers 10.7 and 11.10 most against it.
The prompts follow their templates, and begin with the start token as theirs do.

    python -m benchmarks indirect-objects [--prompts N]
"""

import argparse
import sys

import numpy as np

import nexplain_cli as nx

NAMES = ["Mary", "John", "Tom", "James", "Dan", "Martin", "Amy", "Sarah", "Paul", "Alice", "Laura", "David"]
PLACES = ["store", "garden", "restaurant", "school", "hospital", "office", "house", "station"]
THINGS = ["ring", "kiss", "bone", "basketball", "computer", "necklace", "drink", "snack"]
TEMPLATES = [
    "When {} and {} went to the {place}, {subject} gave a {thing} to",
    "Then, {} and {} had a lot of fun at the {place}. {subject} gave a {thing} to",
    "After {} and {} went to the {place}, {subject} gave a {thing} to",
    "While {} and {} were working at the {place}, {subject} gave a {thing} to",
]
FOR, AGAINST = {"block9.head9", "block9.head6"}, {"block10.head7", "block11.head10"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=48)
    model, random, results = nx.load_model("hf:openai-community/gpt2"), np.random.default_rng(0), []
    for _ in range(parser.parse_args().prompts):
        other, subject = names = random.choice(NAMES, 2, replace=False).tolist()
        words = {"subject": subject, "place": random.choice(PLACES), "thing": random.choice(THINGS)}
        prompt = "<|endoftext|>" + random.choice(TEMPLATES).format(*random.permutation(names), **words)
        results.append(nx.contrib(model, [prompt], at="heads", target=other, versus=subject))
    scores, names = np.vstack([each.scores for each in results]), results[0].names()
    means, errors = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
    ranked = [place for place in np.argsort(-means) if ".head" in names[place]]
    print(f"Mean logit difference {np.mean([each.values for each in results]):.2f}, over {len(results)} prompts")
    for place in (*ranked[:4], *ranked[-3:]):
        print(f"{names[place]:16}{means[place]:+.2f} ± {errors[place]:.2f}")
    ends = [{names[place] for place in each} for each in (ranked[:2], ranked[-2:])]
    if ends != [FOR, AGAINST] or not all(each.passed.all() for each in results):
        sys.exit("The published finding is not repeated.")


if __name__ == "__main__":
    main()
