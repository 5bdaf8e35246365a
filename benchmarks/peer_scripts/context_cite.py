"""An answer traced to its context as ContextCite does it (Cohen-Wang and others, 2024): a Lasso on random ablations.

context_cite.py QUESTION SENTENCE...
"""

import sys
from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Lasso
from transformers import AutoModelForCausalLM, AutoTokenizer

REPOSITORY, MOST_TOKENS, ABLATIONS = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 32


@cache
def loaded() -> tuple[Any, Any]:
    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    return model.eval().requires_grad_(False), AutoTokenizer.from_pretrained(REPOSITORY)


class Answer:
    def __init__(self, question: str, sentences: Sequence[str]) -> None:
        self._question, self._sentences, self._known = question, sentences, dict[bytes, float]()
        (model, tokenizer), prompt = loaded(), self._prompt(np.ones(len(sentences), bool))
        written = model.generate(torch.tensor([prompt]), max_new_tokens=MOST_TOKENS, do_sample=False)
        self.ids = [each for each in written[0, len(prompt) :].tolist() if each != tokenizer.eos_token_id]

    def _prompt(self, kept: np.ndarray) -> list[int]:
        message = {"role": "user", "content": f"{' '.join(compress(self._sentences, kept))}\n\n{self._question}"}
        return list(loaded()[1].apply_chat_template([message], add_generation_prompt=True, return_dict=False))

    def log_probability(self, kept: np.ndarray) -> float:
        if (key := kept.tobytes()) not in self._known:
            ids = torch.tensor([self._prompt(kept) + self.ids[:-1]])
            logits = loaded()[0](ids, logits_to_keep=len(self.ids), use_cache=False).logits[0]
            self._known[key] = float(logits.log_softmax(-1)[range(len(self.ids)), self.ids].sum())
        return self._known[key]

    def lasso(self, ablations: int = ABLATIONS, seed: int = 0) -> np.ndarray:
        """Returns each sentence's weight in a fit to the answer's log-odds for each of its tokens."""
        masks = np.random.default_rng(seed).random((ablations, len(self._sentences))) < 0.5
        found = np.array(list(map(self.log_probability, masks)))
        log_odds, spread = found - np.log1p(-np.exp(found)), masks.std(axis=0)
        return np.asarray(Lasso(alpha=0.01).fit(masks / spread, log_odds / len(self.ids)).coef_ / spread)


if __name__ == "__main__":
    print(Answer(sys.argv[1], sys.argv[2:]).lasso())
