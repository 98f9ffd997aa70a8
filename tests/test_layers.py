"""A package imports only from the rows below its own, and no modules import in a circle."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import rhoflow

PACKAGE = Path(rhoflow.__file__).parent
ROWS = [
    {"__main__"},
    {"cli"},
    {"studies"},
    {"case"},
    {"report"},
    {"storage"},
    {"fem", "particles", "transport"},
    {"model", "linear"},
    {"plotting"},
    {"fields"},
    {"domains"},
    {"mesh"},
    {"core"},
    {"__init__"},
    {"errors"},
]
ROW_OF = {name: index for index, row in enumerate(ROWS) for name in row}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_modules(path):
    """At any depth, so imports inside functions and those for type checking count."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imported_parts(path):
    for top, *rest in (name.split(".") for name in imported_modules(path)):
        if top == "rhoflow":
            yield rest[0] if rest else "__init__"


@pytest.mark.parametrize(
    "part",
    sorted({p.relative_to(PACKAGE).parts[0].removesuffix(".py") for p in PACKAGE.rglob("*.py")}),
)
def test_imports_run_downwards(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        upward = {name for name in imported_parts(path) if ROW_OF[name] <= ROW_OF[part]} - {part}
        assert not upward, f"{path.relative_to(PACKAGE)} imports {upward}"


def test_no_modules_import_in_a_circle():
    imports = {name: set(imported_modules(path)) for name, path in MODULES.items()}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_public_names_need_no_import_of_their_own():
    code = "import rhoflow as rf; rf.linear.flow, rf.Solution.density, rf.Interrupted"
    subprocess.run([sys.executable, "-c", code], check=True)
