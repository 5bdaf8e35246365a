"""Greedy generation beside transformers in float32: OMP_NUM_THREADS=1 python benchmarks/generation.py [MODEL]."""

import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import nexplain_cli as nx

QUESTION = "Write a long story about a bridge."
NOTE = "In the year {}, the town repaired its bridge, and the farmers sold their barley at the market."
TOKENS, ROUNDS = 64, 3


def seconds(call: Callable[[], str]) -> tuple[float, str]:
    time.sleep(0.3)  # so that the other library's threads have stopped spinning
    start, text = time.perf_counter(), call()
    return time.perf_counter() - start, text


def main(name: str) -> None:
    theirs = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer, ours = AutoTokenizer.from_pretrained(name), nx.load_model(f"hf:{name}")

    def by_transformers(ids: torch.Tensor) -> str:
        new = theirs.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=TOKENS, do_sample=False)
        assert new.shape[1] == ids.shape[1] + TOKENS, "the answer ends early"
        return tokenizer.decode(new[0, ids.shape[1] :])

    def by_nexplain(message: str) -> str:
        return nx.predict(ours, [message], generate=TOKENS)[0, 0]

    print(f"Tokens a second over an answer of {TOKENS}, with its prompt; the best of {ROUNDS} rounds.")
    print("| Prompt's tokens | nexplain | transformers | The same text |\n|--:|--:|--:|---|")
    for notes in (0, 20):
        message = "\n\n".join([*(NOTE.format(1900 + n) for n in range(notes)), QUESTION])
        chat = [{"role": "user", "content": message}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        rounds = [
            [seconds(partial(by_nexplain, message)), seconds(partial(by_transformers, ids))] for _ in range(ROUNDS)
        ]
        (own, text), (other, wanted) = map(min, zip(*rounds, strict=True))
        print(f"| {ids.shape[1]} | {TOKENS / own:.1f} | {TOKENS / other:.1f} | {'yes' if text == wanted else 'no'} |")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
