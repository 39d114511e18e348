"""What a call costs when it records a gradient, and under jax.jit, beside each framework's own way.

    pip install . -r benchmarks/requirements.txt
    python benchmarks/gradients.py

The ops are x * x and x * y, in benchmarks/peers/gradients/, on one float32 element. Each saves its
arguments.
"""

import argparse
import functools
import shutil
import sys
import tempfile
import timeit
from pathlib import Path

from measure import build_opwright, build_with_setup_py, paddle_op, print_table

PEERS = Path(__file__).with_name("peers") / "gradients"


def nanoseconds(*calls, number=2000):
    """The best of 40 short rounds each, taken in turn so that all meet the same noise."""
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(40)]
    return [min(times) / number * 1e9 for times in zip(*rounds, strict=True)]


def recording_rows(name, peer, x, pairs):
    rows = []
    for inputs, functions in enumerate(pairs, 1):
        calls = [functools.partial(function, *[x, x * 1][:inputs]) for function in functions]
        for call in calls:
            x.grad = None
            call().backward(retain_graph=True)
            assert x.grad.item() == 2
        rows.append((f"{name}, {inputs} recording, ns", *_beside(peer, nanoseconds(*calls))))
    return rows


def _beside(peer, times):
    return times[0], peer, times[1]


def torch_rows(ours):
    import torch

    @torch.library.custom_op("peer::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x * x

    @torch.library.custom_op("peer::product", mutates_args=())
    def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x * y

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    square.register_autograd(lambda ctx, g: 2 * ctx.saved_tensors[0] * g, setup_context=save)
    product.register_autograd(
        lambda ctx, g: tuple(t * g for t in reversed(ctx.saved_tensors)), setup_context=save
    )
    pairs = [(ours.square, square), (ours.product, product)]
    return recording_rows("torch", "custom_op", torch.ones(1, requires_grad=True), pairs)


def paddle_rows(ours, work):
    import paddle

    square, product = (paddle_op(work / "paddle", f"{n}_paddle") for n in ("square", "product"))
    x = paddle.to_tensor([1.0], stop_gradient=False)
    pairs = [(ours.square, square), (ours.product, product)]
    return recording_rows("Paddle", "its custom op", x, pairs)


def jax_rows(ours):
    import jax

    x, functions = jax.numpy.ones(1), [jax.jit(f) for f in (ours.square, jax.numpy.square)]
    assert [f(x).item() for f in functions] == [1, 1]
    calls = [lambda f=f: f(x).block_until_ready() for f in functions]
    eager = [lambda f=f: f(x).block_until_ready() for f in (ours.square, jax.numpy.square)]
    return [
        ("jax.jit, ns", *_beside("jnp.square", nanoseconds(*calls))),
        ("JAX eager, ns", *_beside("jnp.square", nanoseconds(*eager))),
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="build in DIR, unless it exists")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as temporary:
        work = (keep or Path(temporary, "work")).absolute()
        if not work.exists():
            shutil.copytree(PEERS, work, ignore=shutil.ignore_patterns("build", "dist"))
            build_opwright(work / "opwright")
            build_with_setup_py(work / "paddle")
        sys.path.insert(0, str(work / "opwright/site"))
        import products

        print_table(torch_rows(products) + paddle_rows(products, work) + jax_rows(products))


if __name__ == "__main__":
    main()
