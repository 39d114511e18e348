"""Reading ops.yaml: what it means, and what each mistake says."""

import dataclasses
import textwrap

import pytest
from support import write

from opwright import BuildError
from opwright.schema.model import Dim, Kind
from opwright.schema.reader import read_ops

RMS_NORM = """\
rms_norm:
  doc: Divide each row by its root mean square, then scale it. Café.
  types:
    T: [float32, float16]
  args:
    x: T[..., d]
    weight: T[d]
    eps: float = 1e-6
  returns:
    out: T[..., d]
"""


@pytest.fixture
def read(tmp_path):
    return lambda text: read_ops(write(tmp_path, {"ops.yaml": text}), ["ops.yaml"])


@pytest.fixture
def mistakes(read):
    def lines(text):
        with pytest.raises(BuildError) as caught:
            read(text)
        return str(caught.value).splitlines()

    return lines


def test_the_model_is_frozen_and_knows_its_lines(read):
    op = read(RMS_NORM)["rms_norm"]
    assert (str(op.at), str(op.args[1].at)) == ("ops.yaml:1:1", "ops.yaml:7:13")
    assert [item.kind for item in op.args[0].shape] == [Dim.RUN, Dim.SIZE]
    assert (op.args[2].kind, op.args[2].default) == (Kind.FLOAT, 1e-6)
    assert op.combinations == (("float32",), ("float16",))
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.args[0].name = "y"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, line_end):
    assert read(RMS_NORM.replace("\n", line_end).encode(encoding)) == read(RMS_NORM)


def test_yaml_leaves_words_and_numbers_as_typed(read):
    op = read(
        "on:\n  args:\n    no: int\n    y: str = no\n    tol: float = 1e-5\n  effects: Yes\n"
    )["on"]
    assert [(arg.name, arg.default) for arg in op.args] == [
        ("no", None),
        ("y", "no"),
        ("tol", 1e-5),
    ]
    assert op.effects


def test_anchors_and_merges(read):
    ops = read(
        RMS_NORM.replace("rms_norm:", "rms_norm: &base") + "other:\n  <<: *base\n  doc: Mine.\n"
    )
    assert (ops["other"].args, ops["other"].doc) == (ops["rms_norm"].args, "Mine.")


def test_the_message_in_full(mistakes):
    assert mistakes(RMS_NORM.replace("out: T[..., d]", "out: T[..., dd]")) == [
        "ops.yaml:10:10: rms_norm: result 'out' uses size 'dd', which no argument defines. "
        "Did you mean 'd'?"
    ]


def more(text):
    return "    out: T[..., d]\n", "    out: T[..., d]\n" + textwrap.indent(text, "  ") + "\n"


@pytest.mark.parametrize(
    ("old", "new", "at", "words"),
    [
        ("  returns:", "  retruns:", "9:3", "Did you mean 'returns'?"),
        ("  args:", "  inputs:", "5:3", "Did you mean 'args'?"),
        ("rms_norm:", "rms-norm:", "1:1", "as in 'rms_norm'"),
        ("eps:", "lambda:", "8:5", "Write 'lambda_'"),
        ("float16]", "fp16]", "4:18", "Did you mean 'float16'?"),
        ("float16]", "Float64]", "4:18", "Did you mean 'float64'?"),
        ("[float32, float16]", "[]", "4:5", "lists no dtype"),
        ("float16]", "float16]\n    U: [int32]", "5:5", "occurs in no tensor"),
        ("weight: T[d]", "weight: t[d]", "7:13", "Did you mean 'T'?"),
        ("weight: T[d]", "weight: float[d]", "7:13", "Did you mean 'float32'?"),
        ("weight: T[d]", "weight: T", "7:13", "lacks its square brackets"),
        ("weight: T[d]", "weight: T[d", "7:13", "never closed"),
        ("weight: T[d]", "weight: T[-1]", "7:13", "'_' for any size"),
        ("weight: T[d]", "weight: Optional[T[d]]", "7:13", "| None"),
        ("weight: T[d]", "weight: strided mut T[d]", "7:13", "Write 'mut strided'"),
        ("weight: T[d]", "weight: csr[I] T[d, d]", "7:13", "index type 'I'"),
        ("weight: T[d]", "weight: csr[T] T[d, d]", "4:5", "index type of a sparse matrix"),
        ("weight: T[d]", "weight: csr T[d, d]", "7:13", "csr[int64] float32[m, n]"),
        ("weight: T[d]", "weight: csr[int32] T[d]", "7:13", "two sizes"),
        ("weight: T[d]", "weight: mut csr[int32] T[d, d]", "7:13", "cannot be 'mut'"),
        ("weight: T[d]", "weight: list[csr[int32] T[d, d]]", "7:13", "list of sparse"),
        ("weight: T[d]", "weight: T[?k]", "7:13", "only results take"),
        ("weight: T[d]", "weight: T[k*k]", "7:13", "'k', which nothing can fix"),
        ("weight: T[d]", "weight: T[*a, *b]", "7:13", "nothing says where one ends"),
        ("weight: T[d]", "weight: T[*d]", "7:13", "Drop the '*'"),
        ("weight: T[d]", "weight: T[eps]", "7:13", "Sizes are integers"),
        ("weight: T[d]", "weight: T[d/2]", "7:13", "use '//'"),
        ("weight: T[d]", "weight: T[x.shape[0]]", "7:13", "Name the size"),
        ("weight: T[d]", "weight: T[cdvi(d, 2)]", "7:13", "Did you mean 'cdiv'?"),
        ("weight: T[d]", "weight: T[__import__('os')]", "7:13", "not a function"),
        ("weight: T[d]", "weight: T[d] = 1", "7:13", "only default is None"),
        ("weight: T[d]", "weight: T[d]\n    weight: int", "8:5", "already given at ops.yaml:7:5"),
        ("float = 1e-6", "int = 1e-6", "8:10", "not a valid int"),
        ("float = 1e-6", "float = 1e-6\n    n: int", "9:8", "Move it up"),
        ("out: T[..., d]", "out: T[*_]", "10:10", "'infer'"),
        ("out: T[..., d]", "out: T[?d]", "10:10", "Drop the '?'"),
        ("out: T[..., d]", "out: T[d] | None", "10:10", "'if CONDITION'"),
        ("out: T[..., d]", "out: str", "10:10", "Return a tensor"),
        ("out: T[..., d]", "x: T[d]", "10:8", "an argument's name"),
        ("out: T[..., d]", "out: T[drop(..., 0)]", "10:10", "to splice it in"),
        ("  returns:\n    out: T[..., d]", "  returns: {out: T[d]}", "9:19", "block style"),
        ("  types:", "  types:\xa0", "4:6", "no-break space"),
        ("rms_norm:", "```yaml\nrms_norm:", "1:1", "Markdown fence"),
        ("x: T[", "x:T[", "6:6", "space after the colon"),
        ("    x: T", "\tx: T", "6:1", "not tabs"),
        ("Café", "\x07", "2:64", "U+0007"),
        (*more("require: [min(d, 2) > 0]"), "11:13", "block style"),
        (*more("require:\n  - d > 0 && eps > 0"), "12:7", "Write 'and'"),
        (*more("require:\n  - weight"), "12:7", "is not None"),
        (*more("require:\n  - eps == 'a'"), "12:7", "mixes a float and a string"),
        (*more("require:\n  - " + "1+" * 300 + "1"), "12:7", "limit is 500"),
        (*more("backward: rms_norm_grad"), "11:13", "not declared"),
        (*more("effects: sometimes"), "11:12", "true or false"),
        (*more("aliases: {W: wieght}"), "11:16", "Did you mean 'weight'?"),
        (*more("infer: shapes.py"), "11:10", "package.module:function"),
    ],
    ids=lambda text: ascii(text)[1:30],
)
def test_one_mistake_gives_one_message(mistakes, old, new, at, words):
    (line,) = mistakes(RMS_NORM.replace(old, new))
    assert line.startswith(f"ops.yaml:{at}: ")
    assert words in line


def test_rules_between_parts(mistakes):
    lines = mistakes(
        "f:\n  args:\n    x: mut int32[n]\n  split: [m]\n"
        "g:\n  types: {U: [int32, int64]}\n  returns:\n    y: U[]\n"
    )
    assert "'split' lists 'm', which no argument has" in lines[0]
    assert "Add an attribute 'dtype: dtype[U]'" in lines[1]


def test_all_mistakes_in_all_files_come_at_once(tmp_path):
    wrong = (
        RMS_NORM.replace("float16", "half")
        .replace("= 1e-6", "= small")
        .replace("out: T[...,", "out: T[n,")
    )
    files = {
        "a.yaml": wrong,
        "b.yaml": "x: [",
        "c.yaml": RMS_NORM,
        "d.yaml": "caf\xe9: {}".encode("latin-1"),
    }
    with pytest.raises(BuildError) as caught:
        read_ops(write(tmp_path, files), files)
    places = [line.split(": ")[0] for line in str(caught.value).splitlines()]
    assert places == [
        "d.yaml:1:4",
        "a.yaml:4:18",
        "a.yaml:8:10",
        "a.yaml:10:10",
        "b.yaml:1:5",
        "c.yaml:1:1",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * 3_000_000, "2 MiB"),
        ("a: " + "[" * 5000, "levels"),
        ("a: &a [*a]", "levels"),
        (
            "f:\n  types:\n" + "".join(f"    T{i}: [int8, int16, int32]\n" for i in range(30)),
            "1024 combinations",
        ),
    ],
    ids=["size", "depth", "cycle", "combinations"],
)
def test_input_past_a_limit(mistakes, text, words):
    assert any(words in line for line in mistakes(text))
