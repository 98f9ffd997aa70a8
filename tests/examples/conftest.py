from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def run_example():
    """Runs an example in quick mode, with its folder on the path as it is for a script."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        yield lambda name, out: import_module(name).main(out, quick=True)
