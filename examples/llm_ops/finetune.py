"""Fine-tune SmolLM2 as it comes and with llm_ops inside, and compare the losses.

Every gradient of the ops that it uses is derived, by `backward: auto`.
"""

import argparse
import contextlib
import copy
import sys
import time

import torch
from smollm import MODEL, calls, ops_inside
from transformers import AutoModelForCausalLM, AutoTokenizer

LESSONS = [
    ("What does an op's declaration give?", "Its arguments, its results and their shapes."),
    ("Where does a portable kernel run?", "On CPUs, on GPUs and on plugins, from one source."),
    ("What does rms_norm compute?", "Each row over its root mean square, times a weight."),
    ("Who writes the gradient?", "Nobody. It is derived from the kernel."),
]
TOLERANCE = 1e-3


def train(model, examples, steps):
    """Return each step's loss, and the seconds that a step took."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    losses = []
    start = time.perf_counter()
    for step in range(steps):
        tokens = examples[step % len(examples)]
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, (time.perf_counter() - start) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    pretrained = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    examples = []
    for question, answer in LESSONS:
        chat = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        encoded = tokenizer.apply_chat_template(chat, return_dict=True, return_tensors="pt")
        examples.append(encoded["input_ids"])

    losses = {}
    for name in ("stock", "llm_ops"):
        model = copy.deepcopy(pretrained).train()
        with ops_inside(model) if name == "llm_ops" else contextlib.nullcontext():
            losses[name], seconds = train(model, examples, steps)
        print(f"{name}: {seconds:.2f} s a step")
    print(f"Calls: {dict(calls)}\n\nStep     stock   llm_ops")
    pairs = list(zip(losses["stock"], losses["llm_ops"], strict=True))
    for step, (stock, ours) in enumerate(pairs, 1):
        print(f"{step:4}{stock:10.5f}{ours:10.5f}")
    worst = max(abs(ours - stock) / stock for stock, ours in pairs)
    print(f"\nThe losses differ by at most {worst:.1e} of the stock model's.")
    if not worst < TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
