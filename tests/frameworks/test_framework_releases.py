"""Which releases of torch, Paddle and JAX work, and what the others are told."""

import ast
import importlib
import re

import pytest
from support import REPOSITORY, need_module, need_tool, python, run

from opwright import UnavailableError
from opwright.frameworks.common.releases import PrivateNames, release_of
from opwright.imported import framework_named

FRAMEWORKS = ("torch", "paddle", "jax")
SUITE = [
    "test_forward_mode.py",
    "test_framework_releases.py",
    "test_gradients.py",
    "test_in_place_gradients.py",
    "test_jax.py",
    "test_needed_gradients.py",
    "test_paddle.py",
    "test_paddle_autograd.py",
    "test_paddle_graphs.py",
    "test_sparse.py",
    "test_torch.py",
    "test_torch_graphs.py",
]
# torch comes from conda-forge, which has builds of every release without CUDA's libraries.
RELEASES = {
    "oldest": (["python=3.11", "pytorch-cpu=2.8.0"], ["paddlepaddle==3.2.0", "jax==0.7.0"]),
    "newest": (["python=3.13", "pytorch-cpu"], ["paddlepaddle", "jax"]),
}


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_every_private_name_is_in_the_installed_release(name):
    installed = release_of(need_module(name).__version__)
    compat = importlib.import_module(f"opwright.frameworks.{name}.compat")
    for ours, places in compat.NAMES.table.items():
        if any(release_of(releases) <= installed for releases in places.values()):
            assert getattr(compat, ours) is not None, ours


def dotted_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_private_names_are_in_compat_alone():
    private = re.compile(
        r"(torch|paddle|jax)(\.\w+)*\._[^_]|paddle\.(base|jit\.(sot|dy2static))|jax\.core"
    )
    found = [
        f"{path.name}: {name}"
        for path in (REPOSITORY / "src/opwright/frameworks").rglob("*.py")
        if path.name != "compat.py"
        for name in dotted_names(ast.parse(path.read_text()))
        if private.match(name)
    ]
    assert found == []


def test_a_name_is_found_where_it_has_moved_to_or_else_is_named():
    table = {
        "moved": {"json.absent:loads": "3.0", "json:JSONDecoder.decode": "2.0"},
        "gone": {"json.decoder:absent": "1.0 to 1.9"},
    }
    names = PrivateNames("json", {"__name__": "compat"}, table)
    assert names.get("moved").__qualname__ == "JSONDecoder.decode"
    with pytest.raises(UnavailableError, match=r"json\.decoder\.absent.*install json 1\.0 to 1\.9"):
        names.get("gone")


CALL = """
    import warnings, numpy, {name}
    {change}
    with warnings.catch_warnings(record=True) as caught:
        import slopes.ops as ops, opwright
    print(">", [str(warning.message) for warning in caught])
    print(">", ops.cube(numpy.ones(1, "float32")).tolist(), ops.note(0))
    try:
        {call}
    except opwright.UnavailableError as error:
        print(">", error)
"""


def said(site, **fields):
    lines = python(CALL.format(**fields), site).splitlines()
    return [line.removeprefix("> ") for line in lines if line.startswith("> ")]


@pytest.mark.parametrize(
    ("name", "version", "tensor"),
    [
        ("torch", "2.7.1+cu126", "torch.ones(1)"),
        ("paddle", "3.1.1", "paddle.ones([1])"),
        ("jax", "0.6.2", "jax.numpy.ones(1)"),
    ],
)
def test_an_older_release_gets_one_sentence_and_stops_no_other_call(
    slopes_site, name, version, tensor
):
    need_module(name)
    change = f"x = {tensor}; {name}.__version__ = '{version}'"
    oldest = framework_named(name).oldest
    sentence = f"opwright needs {name} {oldest} or later, and {name} {version} is installed."
    assert said(slopes_site, name=name, change=change, call="ops.cube(x)") == [
        str([sentence]),
        "[1.0] None",
        sentence,
    ]


def test_a_release_that_lacks_a_name_loses_only_what_needs_it(slopes_site, torch):
    change = "del torch.autograd.function._SingleLevelFunction"
    call = "print('>', ops.cube(torch.ones(1))); ops.cube(torch.ones(1, requires_grad=True))"
    *works, refusal = said(slopes_site, name="torch", change=change, call=call)
    assert works == ["[]", "[1.0] None", "tensor([1.])"]
    assert refusal == (
        f"torch {torch.__version__} has no torch.autograd.function._SingleLevelFunction, which "
        "opwright needs: upgrade opwright, or install torch 2.8 to 2.14."
    )


@pytest.mark.slow
@pytest.mark.parametrize("age", RELEASES)
def test_the_framework_suite(age, opwright_wheel, tmp_path):
    from_conda, from_pip = RELEASES[age]
    prefix = tmp_path / "environment"
    run(need_tool("micromamba"), "create", "-yq", "-p", prefix, "-c", "conda-forge", *from_conda)
    interpreter = prefix / "bin/python"
    for_tests = ["pytest", "ml_dtypes", "scipy"]
    run(interpreter, "-m", "pip", "install", opwright_wheel, *from_pip, *for_tests)
    tests = [next((REPOSITORY / "tests").rglob(name)) for name in SUITE]
    watching = next((REPOSITORY / "tests").rglob("test_watching.py"))
    tests.append(f"{watching}::test_ops_are_in_torchs_profiler")
    options = ["-m", "not slow", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'runs'}"]
    env = {
        "PYTHONPATH": None,
        "PYTEST_XDIST_WORKER": None,
        "TORCHINDUCTOR_CACHE_DIR": tmp_path / "inductor",
    }
    output = run(interpreter, "-m", "pytest", *options, *tests, env=env, timeout=3600)
    assert not re.search(r"(torch|paddle|jax) is not installed", output)
