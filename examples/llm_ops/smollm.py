"""Generate text with SmolLM2, as it comes and with llm_ops inside, and compare tokens and speed."""

import argparse
import collections
import contextlib
import sys
import time
from unittest import mock

import llm_ops
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama import modeling_llama as llama

import opwright

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

calls = collections.Counter()


def call(op, *args):
    calls[op.__name__] += 1
    return op(*args)


def norm_forward(self, x):
    return call(llm_ops.rms_norm, x, self.weight, self.variance_epsilon)


def mlp_forward(self, x):
    # One joined projection would save this copy. Two keep the matrix products those of the stock
    # model, so that any difference comes from the ops.
    gate_up = torch.cat([self.gate_proj(x), self.up_proj(x)], dim=-1)
    return self.down_proj(call(llm_ops.silu_and_mul, gate_up))


def layer_forward(self, hidden_states, **kwargs):
    residual, norm = hidden_states, self.post_attention_layernorm
    x, _ = self.self_attn(hidden_states=self.input_layernorm(residual), **kwargs)
    if torch.is_grad_enabled():  # the first norm's gradient needs the residual as it was
        residual = residual.clone()
    call(llm_ops.fused_add_rms_norm, x, residual, norm.weight, norm.variance_epsilon)
    return residual + self.mlp(x)


def rotate(query, key, positions, cache):
    # Both are [1, heads, tokens, d]. The op writes through views that are [tokens, heads, d].
    call(
        llm_ops.rotary_embedding, positions, query[0].transpose(0, 1), key[0].transpose(0, 1), cache
    )
    return query, key


@contextlib.contextmanager
def ops_inside(model):
    """Make a Llama model use llm_ops, for one sequence at a time, until the block ends."""
    rotary = model.model.rotary_emb
    angles = torch.outer(torch.arange(model.config.max_position_embeddings), rotary.inv_freq)
    cache = torch.cat([angles.cos(), angles.sin()], dim=-1)
    with (
        mock.patch.object(llama.LlamaRMSNorm, "forward", norm_forward),
        mock.patch.object(llama.LlamaMLP, "forward", mlp_forward),
        mock.patch.object(llama.LlamaDecoderLayer, "forward", layer_forward),
        # The model hands this pair, normally cosines and sines, to apply_rotary_pos_emb.
        mock.patch.object(rotary, "forward", lambda x, position_ids: (position_ids[0], cache)),
        mock.patch.object(llama, "apply_rotary_pos_emb", rotate),
    ):
        yield


def generate(model, prompt, limit):
    """Return the new tokens, and how many came in a second."""
    start = time.perf_counter()
    output = model.generate(**prompt, max_new_tokens=limit, do_sample=False)
    seconds = time.perf_counter() - start
    tokens = output[0, prompt["input_ids"].shape[1] :].tolist()
    return tokens, len(tokens) / seconds


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=48, help="the most to generate")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each model")
    options = parser.parse_args()
    if min(options.tokens, options.rounds) < 1:
        parser.error("--tokens and --rounds must be at least 1")

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chat = [{"role": "user", "content": options.prompt}]
    prompt = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )

    # The two take turns, so that both meet the same load. The first turn of each is a warm-up.
    runs = {"stock": [], "llm_ops": []}
    for _ in range(1 + options.rounds):
        calls.clear()
        runs["stock"].append(generate(model, prompt, options.tokens))
        with ops_inside(model):
            runs["llm_ops"].append(generate(model, prompt, options.tokens))

    print(f"{MODEL}, float32, {torch.get_num_threads()} thread(s)")
    print(f"CPU target: {opwright.explain(llm_ops.rms_norm).target}")
    for name, results in runs.items():
        best = max(rate for _, rate in results[1:])
        print(f"\n{name}: {best:.1f} tokens/s, best of {options.rounds}")
        print(f"  {tokenizer.decode(results[-1][0])!r}")
    print("\nCalls in one run:")
    for name, count in calls.items():
        print(f"  {name:20}{count:6}")

    expected = runs["stock"][0][0]
    if any(tokens != expected for tokens, _ in runs["llm_ops"]):
        sys.exit("The tokens differ.")
    print(f"\nAll {len(expected)} tokens are identical.")


if __name__ == "__main__":
    main()
