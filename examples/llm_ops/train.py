"""Trains a small transformer block with these ops, and again with each framework's own.

It runs in every framework that is installed, eagerly and compiled, and compares the loss curves.
"""

import argparse
import importlib.util
import sys
from types import SimpleNamespace

import llm_ops
import numpy as np

BATCH, TOKENS, WIDTH, HEADS, HIDDEN = 4, 16, 32, 4, 64
RATE = 0.2
TOLERANCE = 1e-4  # of each step's loss


def initial_values():
    rng = np.random.default_rng(0)

    def matrix(rows, columns):
        return rng.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)

    ones, x = np.ones(WIDTH, np.float32), rng.standard_normal((BATCH, TOKENS, WIDTH), np.float32)
    attention = [ones, matrix(WIDTH, 3 * WIDTH), matrix(WIDTH, WIDTH)]
    mlp = [ones, 0 * ones, matrix(WIDTH, 2 * HIDDEN), matrix(HIDDEN, WIDTH)]
    return attention + mlp, x, np.tanh(np.roll(x, 1, axis=-1))


def make_loss(ops, softmax, permute):
    """The same code serves every framework. `ops` is llm_ops, or the framework's own versions."""

    def loss(weights, x, target):
        gain, qkv, projection, scale, shift, up, down = weights
        heads = (ops.rms_norm(x, gain, 1e-6) @ qkv).reshape([BATCH, TOKENS, 3 * HEADS, -1])
        heads = permute(heads, [0, 2, 1, 3])
        q, k, v = heads[:, :HEADS], heads[:, HEADS : 2 * HEADS], heads[:, 2 * HEADS :]
        mixed = softmax(q @ permute(k, [0, 1, 3, 2]) * (WIDTH / HEADS) ** -0.5, -1) @ v
        x = x + permute(mixed, [0, 2, 1, 3]).reshape([BATCH, TOKENS, WIDTH]) @ projection
        x = x + ops.silu_and_mul(ops.layer_norm(x, scale, shift, 1e-5) @ up) @ down
        return ((x - target) ** 2).mean()

    return loss


def descend(framework, loss, tensor, steps):
    """For torch and Paddle, which spell this alike."""
    weights, x, target = initial_values()
    weights, x, target = list(map(tensor, weights)), tensor(x), tensor(target)
    for _ in range(steps):
        for weight in weights:
            weight.requires_grad = True
        value = loss(weights, x, target)
        value.backward()
        yield value.item()
        with framework.no_grad():
            weights = [weight - RATE * weight.grad for weight in weights]


def train_torch(ours, compiled, steps):
    import torch
    from torch.nn import functional

    own = SimpleNamespace(
        rms_norm=lambda x, gain, eps: functional.rms_norm(x, [WIDTH], gain, eps),
        layer_norm=lambda x, scale, shift, eps: functional.layer_norm(
            x, [WIDTH], scale, shift, eps
        ),
        silu_and_mul=lambda x: functional.silu(x[..., :HIDDEN]) * x[..., HIDDEN:],
    )
    loss = make_loss(llm_ops if ours else own, torch.softmax, torch.permute)
    return descend(
        torch, torch.compile(loss, fullgraph=True) if compiled else loss, torch.tensor, steps
    )


def train_paddle(ours, compiled, steps):
    import paddle
    from paddle.nn import functional

    own = SimpleNamespace(
        rms_norm=lambda x, gain, eps: x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + eps) * gain,
        layer_norm=lambda x, scale, shift, eps: functional.layer_norm(
            x, [WIDTH], scale, shift, eps
        ),
        silu_and_mul=lambda x: functional.silu(x[..., :HIDDEN]) * x[..., HIDDEN:],
    )
    loss = make_loss(llm_ops if ours else own, functional.softmax, paddle.transpose)
    loss = paddle.jit.to_static(loss, full_graph=True) if compiled else loss
    return descend(paddle, loss, paddle.to_tensor, steps)


def train_jax(ours, compiled, steps):
    import jax

    own = SimpleNamespace(
        rms_norm=lambda x, gain, eps: (
            x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * gain
        ),
        layer_norm=lambda x, scale, shift, eps: jax.nn.standardize(x, epsilon=eps) * scale + shift,
        silu_and_mul=lambda x: jax.nn.silu(x[..., :HIDDEN]) * x[..., HIDDEN:],
    )
    loss = make_loss(llm_ops if ours else own, jax.nn.softmax, jax.numpy.transpose)
    step = jax.jit(jax.value_and_grad(loss))
    weights, x, target = initial_values()
    for _ in range(steps):
        value, gradients = step(weights, x, target)
        yield value.item()
        weights = [
            weight - RATE * gradient for weight, gradient in zip(weights, gradients, strict=True)
        ]


MODES = {
    "torch": (train_torch, {"eager": False, "compiled": True}),
    "paddle": (train_paddle, {"eager": False, "static": True}),
    "jax": (train_jax, {"jit": True}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps, gaps = max(parser.parse_args().steps, 1), []
    for name, (train, modes) in MODES.items():
        if not importlib.util.find_spec(name):
            print(f"{name} is not installed")
            continue
        want = np.array(list(train(False, False, steps)))
        for mode, compiled in modes.items():
            got = np.array(list(train(True, compiled, steps)))
            gaps.append(np.max(np.abs(got - want) / want))
            verdict = "matches" if gaps[-1] < TOLERANCE else "DIFFERS from"
            print(
                f"{name} {mode}: the loss goes from {got[0]:.4f} to {got[-1]:.4f}, and {verdict} "
                f"that of {name}'s own ops (largest gap {gaps[-1]:.1e})"
            )
    return 0 if gaps and all(gap < TOLERANCE for gap in gaps) else 1


if __name__ == "__main__":
    sys.exit(main())
