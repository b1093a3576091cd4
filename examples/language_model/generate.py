"""Answers a question with the package that export.sh wrote. Usage: generate.py MODULE QUESTION"""

import importlib
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_LENGTH, MOST_TOKENS = 256, 80


def answer(module: str, question: str) -> str:
    """The likeliest token each time, until the model ends its turn."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0, only a compiled one encodes.
        tokenizer = tokenizer.compile()
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    ids, (end,) = tokenizer.encode(prompt).ids, tokenizer.encode("<|im_end|>").ids
    if len(ids) + MOST_TOKENS > CACHE_LENGTH:
        sys.exit(f"The question has too many tokens for a cache of {CACHE_LENGTH}. Shorten it.")

    session, said = importlib.import_module(module).Session(), []
    logits = session.prefill(np.array(ids, np.int32))["logits"]
    while len(said) < MOST_TOKENS and (token := int(logits[-1].argmax())) != end:
        said.append(token)
        logits = session.decode(np.array([token], np.int32))["logits"]
    return tokenizer.decode(said)


if __name__ == "__main__":
    print(answer(*sys.argv[1:]))
