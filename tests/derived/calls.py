"""Calls of the ops in projects/derived. Together they have every kind of step and of view."""

from typing import NamedTuple

import torch


class Call(NamedTuple):
    op: str
    args: tuple
    written: tuple = ()
    frozen: tuple = ()


def calls():
    generator = torch.Generator().manual_seed(0)

    def real(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    def below(limit, *shape):
        return torch.randint(limit, shape, generator=generator)

    signs = torch.tensor([-2, -0.5, 0, 0.5, 3], dtype=torch.float64)
    tied = torch.tensor([[1, 3, 3, -1], [3, 3, -1, -1], [1, 3, 0, -1]], dtype=torch.float64)
    return {
        "norm": Call("norm", (real(2, 3, 37), real(37), real(37))),
        "norm alone": Call("norm", (real(3, 5),)),
        "norm with a bias": Call("norm", (real(5), None, real(5), 0.5)),
        "norm with frozen weights": Call("norm", (real(3, 5), real(5), real(5)), frozen=(1, 2)),
        "norm with frozen rows": Call("norm", (real(3, 5), real(5), real(5)), frozen=(0,)),
        "norm of one column": Call("norm", (real(3, 1), real(1), real(1))),
        "norm of no rows": Call("norm", (real(0, 4), real(4), real(4))),
        "norm of strided rows": Call("norm", (real(5, 3).T, real(10)[::2], real(5))),
        "softmax": Call("softmax", (real(3, 70),)),
        "softmax with ties": Call("softmax", (tied,)),
        "gate": Call("gate", (real(2, 3, 10),)),
        "kinks": Call("kinks", (real(40), real(40), real(40))),
        "guarded": Call("guarded", (signs,)),
        "guarded in two steps": Call("guarded", (signs, True)),
        "peaks": Call("peaks", (real(4, 5), real(5))),
        "peaks with ties": Call("peaks", (tied, torch.ones(4, dtype=torch.float64))),
        "blend": Call("blend", (real(2, 1, 3), real(4, 1))),
        "blend of a number": Call("blend", (real(), real(2, 3))),
        "blend of one shape": Call("blend", (real(300), real(300))),
        "lookup": Call("lookup", (real(4, 3), below(4, 2, 5))),
        "pick": Call("pick", (real(2, 1, 4), below(4, 2, 3, 5))),
        "bins": Call("bins", (real(3, 2), real(7, 2), below(3, 7))),
        "best": Call("best", (real(2, 3, 9), 4)),
        "best with ties": Call("best", (tied, 2)),
        "running": Call("running", (real(3, 6),)),
        "running down": Call("running", (real(3, 6), 0)),
        "stencil": Call("stencil", (real(3, 7),)),
        "add_norm": Call("add_norm", (real(3, 6), real(3, 6), real(6)), written=(0, 1)),
        "rotate": Call("rotate", (real(3, 7), real(3)), written=(0,), frozen=(1,)),
        "noisy": Call("noisy", (real(4, 5), torch.tensor(7), 0.25)),
        "chosen": Call("chosen", (real(5), real(5), "gated")),
        "chosen 0 times": Call("chosen", (real(5), real(5), "plain", 0)),
        "chosen 30 times": Call("chosen", (real(5), real(5), "plain", 30)),
        "join": Call("join", ([real(2, 3), real(0, 3), real(4, 3)],)),
        "overwrite": Call("overwrite", (real(5, 2), real(3, 2), torch.tensor([4, -1, 0])), (0,)),
        "beside_peak": Call("beside_peak", (real(3, 21),)),
        "total": Call("total", (real(3, 5), torch.tensor([3]))),
        "total of none": Call("total", (real(3, 5), torch.tensor([0]))),
    }
