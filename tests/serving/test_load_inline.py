"""`opwright.load_inline`, in this process and in a notebook's kernel."""

import json
import sys
import traceback

import numpy as np
import pytest
from support import (
    DECLARATION,
    KERNEL,
    emulating,
    need_module,
    need_toolkit,
    python,
    wrapper,
    write,
)

import opwright

TRIPLING = KERNEL.replace("2 * x", "3 * x")
X = np.float32([1, 2])


def test_modules_live_side_by_side(torch):
    first = opwright.load_inline(DECLARATION, cpu=KERNEL)
    second = opwright.load_inline(DECLARATION, cpu=TRIPLING)
    assert opwright.load_inline(DECLARATION, cpu=KERNEL) is first

    def model(x):
        return second.double(first.double(x)) + first.double(x)

    assert model(X).tolist() == [8, 16]
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor(X)).tolist() == [8, 16]


def test_another_process_compiles_nothing(tmp_path):
    env = wrapper(tmp_path, f"echo >> {tmp_path}/compiled")
    code = f"""
        import numpy, opwright
        ops = opwright.load_inline({DECLARATION!r}, cpu={KERNEL + "// counted"!r})
        print(ops.double(numpy.ones(1)))
    """
    assert [python(code, env=env) for _ in range(2)] == ["[2.]\n"] * 2
    assert (tmp_path / "compiled").read_text() == "\n"


def test_mistakes_point_into_the_strings():
    def error(ops=DECLARATION, **sources):
        with pytest.raises(opwright.BuildError) as caught:
            opwright.load_inline(ops, **sources)
        return str(caught.value)

    message = error(DECLARATION.replace("out: T[n]", "out: T[m]"), cpu=KERNEL)
    assert message.startswith("<ops>:7:10: double: result 'out' uses size 'm'")
    assert message.endswith("\n    7 |     out: T[m]")
    message = error(cpu=KERNEL.replace("2 * x", "two * x"))
    assert "<cpu>:5:" in message
    assert message.count("out[i] = two * x[i];") == 1
    assert "kernels/" not in message
    assert "no kernel is given" in error()
    assert "'cpu' must be the text of a file, got list" in error(cpu=[KERNEL])


def test_a_failed_check_shows_its_line():
    checked = KERNEL.replace("  for (", '  OW_CHECK(x.size() > 2, "too short");\n  for (')
    with pytest.raises(opwright.KernelError) as caught:
        opwright.load_inline(DECLARATION, cpu=checked).double(X)
    assert 'OW_CHECK(x.size() > 2, "too short");' in "".join(
        traceback.format_exception(caught.value)
    )


def test_a_triton_kernel_may_be_indented():
    need_module("triton")
    ops = """
        flip:
          args:
            x: float32[n]
            "*":
            signs: list[bool]
          returns:
            out: float32[n]
          require:
            - n <= 4
            - len(signs) == 2
    """
    source = """
        import opwright
        import triton
        import triton.language as tl

        @triton.jit
        def scale(x, out, n, FACTOR: tl.constexpr):
            at = tl.arange(0, 4)
            tl.store(out + at, FACTOR * tl.load(x + at, mask=at < n), mask=at < n)

        @opwright.kernel("flip")
        def flip(x, signs, out):
            scale[(1,)](x, out, x.numel(), -1 if signs[1] else 1)
    """
    flip = opwright.load_inline(ops, triton=source).flip
    assert flip(X, signs=[False, True]).tolist() == [-1, -2]
    assert flip(X, signs=[True, False]).tolist() == [1, 2]


@pytest.mark.slow
def test_portable_and_cuda_sources():
    need_toolkit()
    cuda = """
        #include <opwright/kernel.h>
        template <class T>
        __global__ void Run(ow::In<T> x, ow::Out<T> out) {
          const float scale = ow::float8_e8m0fnu(2.1f);
          const ow::float4_e2m1fn_x2 pair(0.f, ow::float8_e4m3fnuz(x[threadIdx.x]));
          out[threadIdx.x] = scale * pair.second();
        }
        template <class T>
        void Double(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
          Run<<<1, x.size(), 0, ctx.stream()>>>(x, out);
        }
        OW_KERNEL(double, Double);
    """
    portable = """
        #include <opwright/portable.h>
        struct Thrice {
          template <class V>
          OW_FN auto operator()(V x) const { return 3 * x; }
        };
        template <class T>
        void Double(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
          ow::map(ctx, Thrice{}, out, x);
        }
        OW_KERNEL(double, Double);
    """
    code = f"""
        import numpy, opwright
        ops = opwright.load_inline({DECLARATION!r}, cuda={cuda!r}, portable={portable!r})
        x = numpy.float32([1, 2.9])
        print(ops.double(opwright.to_device(x, "cuda")).numpy(), ops.double(x[:1]))
    """
    assert python(code, prefix=emulating("sm_80")) == "[2. 6.] [3.]\n"


def test_a_notebook_gets_the_new_code_from_a_changed_cell(tmp_path, monkeypatch):
    nbclient = need_module("nbclient")
    nbformat = need_module("nbformat")
    # The kernel and its client talk through sockets in this folder.
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "tests", "language": "python"}
    write(tmp_path, {"kernels/tests/kernel.json": json.dumps(spec)})
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))

    def cell(kernel):
        return (
            f"ops = opwright.load_inline({DECLARATION!r}, cpu={kernel!r})\nops.double(x).tolist()"
        )

    cells = [
        "import numpy, opwright\nx = numpy.float32([1, 2])\nx.size",
        cell(KERNEL),
        "old = ops\n" + cell(KERNEL.replace("2 * x", "two * x")),
        cell(TRIPLING),
        "old.double(x).tolist()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    client = nbclient.NotebookClient(notebook, kernel_name="tests", allow_errors=True, timeout=600)
    manager = client.create_kernel_manager()
    manager.transport = "ipc"
    manager.ip = str(tmp_path / "k")
    client.execute()
    _, doubled, broken, tripled, old = (own.outputs[-1] for own in notebook.cells)
    assert doubled.data["text/plain"] == old.data["text/plain"] == "[2.0, 4.0]"
    assert tripled.data["text/plain"] == "[3.0, 6.0]"
    assert broken.ename == "BuildError"
    assert "<cpu>:5:" in broken.evalue
