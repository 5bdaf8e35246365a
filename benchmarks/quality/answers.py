"""Which sentence an answer of SmolLM2 rests on, beside a script like ContextCite.

python -m benchmarks answers speed [--runs N]
python -m benchmarks answers drops [--questions N]
"""

import argparse
from collections import defaultdict

import numpy as np

import nexplain_cli as nx
from benchmarks.shared.folders import PEER_SCRIPTS
from benchmarks.shared.processes import NEXPLAIN, measured

REPOSITORY, MOST_TOKENS = "hf:HuggingFaceTB/SmolLM2-135M-Instruct", 16
PASSES = 42  # These are the default for ten sentences.
TOWNS = ("Dover", "York", "Bath", "Derby", "Leeds", "Hull", "Kent", "Ely")
FACTS = (
    ("When did the {} bridge open?", "The {} bridge opened in {}.", range(1850, 1999)),
    ("Who is the mayor of {}?", "The mayor of {} is {}.", ("Anna", "Peter", "Maria", "John", "Susan", "David")),
    ("What does {} export?", "{} exports {}.", ("wool", "coal", "cheese", "glass", "timber", "salt")),
    ("How many schools has {}?", "{} has {} schools.", range(3, 40)),
    ("What colour is the flag of {}?", "The flag of {} is {}.", ("red", "green", "blue", "white", "black", "gold")),
)


def made_up(number: int) -> tuple[str, list[str]]:
    """Returns a question and ten sentences. One answers it, two say that of other towns, and two are of its town."""
    generator = np.random.default_rng(number)
    towns, kinds = generator.permutation(TOWNS), np.roll(np.arange(len(FACTS)), -number)
    pairs = [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0), (1, 3), (2, 4), (3, 1), (3, 5), (4, 2)]
    facts = ((FACTS[kinds[kind]], towns[town]) for kind, town in pairs)
    sentences = [form.format(town, generator.choice(values)) for (_, form, values), town in facts]
    return FACTS[kinds[0]][0].format(towns[0]), generator.permutation(sentences).tolist()


def speed(runs: int) -> None:
    question, sentences = made_up(0)
    given = "--weights", REPOSITORY, "--generate", MOST_TOKENS, "--text", question, "--context", " ".join(sentences)
    jobs = {
        "the script": (PEER_SCRIPTS / "context_cite.py", question, *sentences),
        **{verb: (*NEXPLAIN, verb, *given) for verb in ("feature-importance", "contrib")},
    }
    best = np.min([[measured(*job)[:2] for job in jobs.values()] for _ in range(runs)], axis=0)
    for name, (clock, processor) in zip(jobs, best, strict=True):
        print(f"{name}: {clock:.1f} s, {best[0, 0] / clock:.1f}×; {processor:.1f} s of processor time")


def drops(questions: int) -> None:
    """PyTorch measures every drop. After each question, the means so far are printed with their standard errors."""
    from benchmarks.peer_scripts.context_cite import ABLATIONS, Answer

    model, found = nx.load_model(REPOSITORY), defaultdict(list)
    for number in range(questions):
        question, sentences = made_up(number)
        answer, whole = Answer(question, sentences), np.ones(len(sentences), bool)
        value = answer.log_probability(whole)
        shapley, contrib = (
            explain(model, [question], context=" ".join(sentences), generate=MOST_TOKENS)
            for explain in (nx.feature_importance, nx.contrib)
        )
        assert abs(shapley.values.sum() - value) < 0.01, "the two wrote different answers"
        assert shapley.drops is not None
        scores = {f"Lasso, {count}": answer.lasso(count, number) for count in (PASSES, ABLATIONS)}
        scores |= {f"shapley, {PASSES}": shapley.scores.sum(axis=0), "contrib": contrib.scores.sum(axis=0)}
        scores["leave one out"] = shapley.drops.sum(axis=0)
        for name, own in scores.items():
            ranks = (-own).argsort(kind="stable").argsort()
            found[name].append([value - answer.log_probability(ranks >= top) for top in (1, 3)])
        print(f"\n{number + 1} questions: the drop without the top 1 and the top 3, and each less the Lasso's")
        for name, each in found.items():
            gaps = np.subtract(each, found[f"Lasso, {PASSES}"])
            errors = gaps.std(axis=0) / max(1, number) ** 0.5
            less = (f"{gap:+.2f} ± {error:.2f}" for gap, error in zip(gaps.mean(axis=0), errors, strict=True))
            print(f"{name:14}", *np.mean(each, axis=0).round(2), *less, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["speed", "drops"])
    parser.add_argument("--runs", type=int, default=3, help="of which the best counts")
    parser.add_argument("--questions", type=int, default=50)
    given = parser.parse_args()
    speed(given.runs) if given.job == "speed" else drops(given.questions)


if __name__ == "__main__":
    main()
