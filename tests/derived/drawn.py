"""Draws ops: chains of steps with drawn functors, each written once in C++ and once in torch.

Every tensor is n x n, or a row or a column that broadcasts to that.
"""

import itertools
import random

FULL, ROW, COLUMN = ("n", "n"), ("1", "n"), ("n", "1")
ARGUMENTS = {"x": FULL, "y": FULL, "w": ROW, "r": COLUMN}

# Formulas in which `ow::` stands for torch's function too. Each keeps its values finite.
UNARY = [
    *("-{0}", "ow::abs({0})", "ow::tanh({0})", "ow::sigmoid({0})", "ow::erf({0})"),
    *("ow::sin({0})", "ow::cos({0})", "ow::exp(ow::sin({0}))", "ow::expm1(ow::cos({0}))"),
    *("ow::sqrt(ow::abs({0}) + 0.5)", "ow::rsqrt(ow::abs({0}) + 0.5)", "{0} * 0.75 + 0.25"),
    *("ow::log(ow::abs({0}) + 0.5)", "ow::log1p(ow::abs({0}))", "1 / (2 + ow::sin({0}))"),
    *("ow::floor({0} + 0.1)", "ow::ceil({0} + 0.1)", "ow::round({0} + 0.1)"),
    *("ow::clamp({0}, -0.5, 0.5)", "{0} * {0}", "ow::pow(ow::abs({0}) + 0.5, 1.5)"),
]
BINARY = [
    *("{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1}", "{0} / (ow::abs({1}) + 0.5)"),
    *("ow::minimum({0}, {1})", "ow::maximum({0}, {1})", "ow::where({0} > 0.3, {1}, {0})"),
    "ow::pow(ow::sigmoid({0}), ow::tanh({1}))",
]
TERNARY = ["ow::where({0} < 0.3, {1}, {2})", "ow::clamp({0}, ow::sin({1}) - 1.5, ow::abs({2}))"]
ON_ROWS = [
    "{0} + ow::sum({1})",
    "{0} * ow::mean({1})",
    "{0} - ow::amax({1})",
    "{0} * ow::amin({1})",
]

TORCH_HEAD = """
import torch
from types import SimpleNamespace

def _on_rows(function):
    return lambda x: function(x, -1, keepdim=True)

ow = SimpleNamespace(**vars(torch))
ow.sum, ow.mean, ow.amax, ow.amin = map(_on_rows, (torch.sum, torch.mean, torch.amax, torch.amin))
"""
DECLARATION = """\
{name}:
  args:
    x: float64[n, n]
    y: float64[n, n]
    w: float64[1, n]
    r: float64[n, 1]
    ids: int64[n, n]
  returns:
    out: float64[n, n]
    sums: float64[1, n]
  require:
    - n >= 3
  backward: auto
"""
KERNEL = """\
{functors}
void Kernel_{name}(ow::Context& ctx, ow::In<double> x, ow::In<double> y, ow::In<double> w,
                   ow::In<double> r, ow::In<int64_t> ids, ow::Out<double> out,
                   ow::Out<double> sums) {{
  const int64_t n = x.shape(0);
{body}
}}
OW_KERNEL({name}, Kernel_{name});
"""


class DrawnOp:
    def __init__(self, seed):
        self.name = f"drawn{seed}"
        self.rng = random.Random(seed)
        self.shapes = dict(ARGUMENTS)
        self.functors = []
        self.cxx = []
        self.torch = []
        self.numbers = itertools.count()
        steps = [self.map, self.map, self.rows, self.rows, self.reduce, self.overwrite]
        steps += [self.cumsum, self.gather, self.scatter_add, self.sort]
        for _ in range(self.rng.randint(1, 5)):
            self.rng.choice(steps)()
        inputs = [self.full(), *list(self.shapes)[-2:]]
        self.step("map", "out", inputs, "{}")
        self.step("sum_to", "sums", ["out", self.any()], "({}).sum(0, keepdim=True)")

    def any(self):
        return self.rng.choice([*self.shapes, *list(self.shapes)[-2:]])

    def full(self):
        return self.rng.choice([name for name, shape in self.shapes.items() if shape == FULL])

    def temporary(self, shape=FULL, cxx="double"):
        name = f"t{next(self.numbers)}"
        self.cxx.append(f"const auto {name} = ow::temporary<{cxx}>(ctx, {{{', '.join(shape)}}});")
        return name

    def writable(self):
        """A temporary that has values."""
        source = self.full()
        if source in ARGUMENTS:
            name = self.temporary()
            self.cxx.append(f"ow::copy(ctx, {name}, {source});")
            self.torch.append(f"{name} = {source}")
            self.shapes[name] = FULL
            return name
        return source

    def functor(self, count, formulas):
        """Its name, and the same in torch. Each value may be used several times."""
        values = [f"a{number}" for number in range(count)]
        lines = []
        unused = list(values)
        while len(lines) < 2 or len(unused) > 1 or self.rng.random() < 0.6:
            formula = self.rng.choice(self.rng.choice(formulas))
            arity = sum(f"{{{place}}}" in formula for place in range(3))
            operands = [unused.pop() if unused else self.rng.choice(values) for _ in range(arity)]
            values.append(f"v{len(lines)}")
            unused.append(values[-1])
            lines.append(f"{values[-1]} = {formula.format(*operands)}")
        name = f"{self.name}_{len(self.functors)}"
        types = ", ".join(f"class A{number}" for number in range(count))
        parameters = ", ".join(f"A{number} a{number}" for number in range(count))
        body = "".join(f"    const auto {line};\n" for line in lines)
        self.functors.append(
            f"struct {name} {{\n  template <{types}>\n"
            f"  OW_FN auto operator()({parameters}) const {{\n"
            f"{body}    return {values[-1]};\n  }}\n}};"
        )
        self.torch.append(f"def {name}({', '.join(values[:count])}):")
        self.torch += [f"    {line.replace('::', '.')}" for line in lines]
        self.torch.append(f"    return {values[-1]}")
        return name

    def step(self, kind, output, inputs, around):
        """An input is a name, or a view of one as a pair of its texts in C++ and in torch."""
        pairs = [(one, one) if isinstance(one, str) else one for one in inputs]
        formulas = [UNARY, BINARY, BINARY, TERNARY] + [ON_ROWS] * 2 * (kind == "rows")
        functor = self.functor(len(inputs), formulas)
        in_cxx, in_torch = (", ".join(texts) for texts in zip(*pairs, strict=True))
        written, assigned = (output, output) if isinstance(output, str) else output
        self.cxx.append(f"ow::{kind}(ctx, {functor}{{}}, {written}, {in_cxx});")
        call = f"{functor}(*torch.broadcast_tensors({in_torch}))"
        self.torch.append(f"{assigned} = {around.format(call)}")

    def view(self):
        name = self.full()
        return self.rng.choice(
            [
                (f"ow::transpose({name}, 0, 1)", f"{name}.T"),
                (f"ow::narrow({name}, 0, 1, 1)", f"{name}[1:2]"),
                (f"ow::narrow({name}, 1, 2, 1)", f"{name}[:, 2:3]"),
            ]
        )

    def inputs(self):
        more = [self.rng.choice([self.any, self.view])() for _ in range(self.rng.randint(0, 2))]
        return [self.full(), *more]

    def result_of(self, kind, shape, around):
        name = self.temporary(shape)
        self.step(kind, name, self.inputs(), around)
        self.shapes[name] = shape

    def map(self):
        self.result_of("map", FULL, "{}")

    def rows(self):
        self.result_of("rows", FULL, "{}")

    def reduce(self):
        kind, method = self.rng.choice([("sum_to", "sum"), ("max_to", "amax"), ("min_to", "amin")])
        axis = self.rng.randrange(2)
        self.result_of(kind, (ROW, COLUMN)[axis], f"{{}}.{method}({axis}, keepdim=True)")

    def overwrite(self):
        """All of a temporary, or some of its columns, from its own values."""
        name = self.writable()
        start, length, step = self.rng.choice([(0, "n", 1), (1, "n - 1", 1), (0, "2", 2)])

        def part(of):
            end = f"{start} + ({length}) * {step}"
            return (
                f"ow::narrow({of}, 1, {start}, {length}, {step})",
                f"{of}[:, {start}:{end}:{step}]",
            )

        self.torch += [f"old = {name}", f"{name} = {name}.clone()"]
        inputs = [(part(name)[0], part("old")[1]), part(self.rng.choice(["x", "y"]))]
        self.step(self.rng.choice(["map", "rows"]), part(name), inputs, "{}")

    def moved(self, cxx, torch):
        source = self.full()
        name = self.temporary()
        self.cxx.append(cxx.format(name, source))
        self.torch.append(f"{name} = {torch.format(source)}")
        self.shapes[name] = FULL

    def cumsum(self):
        axis = self.rng.randrange(2)
        self.moved(f"ow::cumsum(ctx, {{}}, {{}}, {axis});", f"{{}}.cumsum({axis})")

    def gather(self):
        axis = self.rng.randrange(2)
        self.moved(f"ow::gather(ctx, {{}}, {{}}, {axis}, ids);", f"{{}}.gather({axis}, ids)")

    def sort(self):
        places = self.temporary(cxx="int64_t")
        in_torch = "{0}.gather(1, {0}.sort(descending=True, stable=True).indices)"
        self.moved(f"ow::top_k(ctx, {{}}, {places}, {{}});", in_torch)

    def scatter_add(self):
        name = self.writable()
        source = self.rng.choice([one for one in ("x", "y", self.full()) if one != name])
        axis = self.rng.randrange(2)
        self.cxx.append(f"ow::scatter_add(ctx, {name}, {source}, {axis}, ids);")
        self.torch.append(f"{name} = {name}.scatter_add({axis}, ids, {source})")

    def kernel(self):
        body = "\n".join(f"  {line}" for line in self.cxx)
        return KERNEL.format(name=self.name, functors="\n".join(self.functors), body=body)

    def twin(self):
        lines = ["n = len(x)", *self.torch, "return out, sums"]
        body = "".join(f"    {line}\n" for line in lines)
        names = {}
        exec(f"{TORCH_HEAD}\ndef twin(x, y, w, r, ids):\n{body}", names)
        return names["twin"]
