"""The ops in torch, whose autograd the derived gradients are held to."""

import torch

import opwright.random


def norm(x, weight=None, bias=None, eps=1e-5):
    centred = x - x.mean(-1, keepdim=True)
    out = centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + eps)
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


def softmax(x):
    return torch.softmax(x, -1)


def gate(x):
    d = x.shape[-1] // 2
    return blend(x[..., :d], x[..., d:])


def kinks(a, b, c):
    return (
        torch.minimum(a, b),
        torch.maximum(a, b),
        torch.clamp(a, b, c),
        a.abs(),
        a.abs() ** (b.abs() * 2),
        a.floor() + b.ceil() + c.round(),
    )


def guarded(x, in_two_steps=False):
    safe = torch.where(x > 0, x, 1)  # without this, torch's own gradient is NaN
    return torch.where(x > 0, safe.sqrt() * safe.log() + 1 / safe, x * x)


def peaks(x, scale):
    scaled = x * scale + scale
    return scaled.amax(1) - x.amin(1), scaled.amax(0), x.amin()


def blend(a, b):
    return a * torch.sigmoid(a) * b


def lookup(table, ids):
    return table[ids]


def pick(x, places):
    return x.expand(-1, places.shape[1], -1).gather(2, places)


def bins(start, x, ids):
    return start.index_add(0, ids, x) ** 2


def best(x, k=2):
    indices = torch.sort(x, dim=-1, descending=True, stable=True).indices[..., :k]
    return x.gather(-1, indices), indices


def running(x, axis=-1):
    return (x * x).cumsum(axis) ** 2


def stencil(x):
    return (x[:, :-2] * x[:, 2:] - x[:, 1:-1] * x[:, :1]).T


def add_norm(x, residual, weight):
    total = x + residual
    x.copy_(total * torch.rsqrt((total * total).mean(-1, keepdim=True) + 1e-6) * weight)
    residual.copy_(total)


def rotate(x, angles):
    a = x[:, :-1:2].clone()
    b = x[:, 1::2].clone()
    x[:, :-1:2] = a * angles.cos() - b * angles.sin()
    x[:, 1::2] = b * angles.cos() + a * angles.sin()


def noisy(x, seed, p=0.5):
    places = [[place] for place in range(x.numel())]
    drawn = torch.tensor(opwright.random.uniform(seed.item(), places), device=x.device)
    return torch.where(drawn.reshape(x.shape).double() >= p, x / (1 - p), 0)


def chosen(x, y, mode="plain", times=1):
    if mode == "gated":
        return blend(x, y)
    for _ in range(times):
        x = x.sin() + x * 0.25
    return x * 1


def join(xs):
    return torch.cat(xs) ** 2


def total(x, count):
    return x[:, : max(int(count[0]), 0)].sum(1)


def overwrite(cache, x, slots):
    is_token = slots >= 0
    old = torch.where(is_token[:, None], cache[slots.clamp(0)], 0)
    cache[slots[is_token]] = x[is_token]
    return old


def beside_peak(x):
    places = torch.arange(x.shape[1]) - x.argmax(1, keepdim=True) + 2 * x.argmin(1, keepdim=True)
    return (x * x.exp2() + (x * x + 1).log2()) * (x * 2).detach() * (places - (x < 0).long())
