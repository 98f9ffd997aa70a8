"""Every public call has a docstring that names its parameters, with an example that runs."""

import doctest
import inspect
import re

import pytest

import rhoflow as rf

CALLS = {name: getattr(rf, name) for name in rf.__all__ if name != "linear"}
CALLS |= {f"linear.{name}": getattr(rf.linear, name) for name in rf.linear.__all__}
CALLS = {name: call for name, call in CALLS.items() if callable(call)}
NAMES = sorted(CALLS)


def section(call, title):
    """The text under a NumPy-style heading of the call's own docstring."""
    text = inspect.cleandoc(call.__doc__ or "")
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True)).get(title, "")


def parameters(call):
    try:
        return set(inspect.signature(call).parameters)
    except ValueError:  # an exception that keeps the built-in constructor
        return set()


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_names_each_parameter_and_the_result(name):
    call = CALLS[name]
    entries = re.findall(r"^\S[^:\n]*", section(call, "Parameters"), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(entries))) == parameters(call)
    assert inspect.isclass(call) or section(call, "Returns")
    assert ">>>" in section(call, "Examples")


@pytest.mark.parametrize("name", sorted(CALLS))
def test_the_examples_run(name, tmp_path_factory, monkeypatch):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(CALLS[name], name, globs={"rf": rf}):
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))
        assert not runner.run(test).failed
