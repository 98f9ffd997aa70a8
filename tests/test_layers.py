"""A package imports only from the rows below its own."""

import ast
import subprocess
import sys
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


def imported_parts(path):
    """At any depth, so imports inside functions count."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, *rest in (name.split(".") for name in names):
            if top == "rhoflow":
                yield rest[0] if rest and rest[0] in ROW_OF else "__init__"


@pytest.mark.parametrize(
    "part",
    sorted({p.relative_to(PACKAGE).parts[0].removesuffix(".py") for p in PACKAGE.rglob("*.py")}),
)
def test_imports_run_downwards(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        upward = {name for name in imported_parts(path) if ROW_OF[name] <= ROW_OF[part]} - {part}
        assert not upward, f"{path.relative_to(PACKAGE)} imports {upward}"


def test_public_names_need_no_import_of_their_own():
    code = "import rhoflow as rf; rf.linear.flow, rf.Solution.density, rf.Interrupted"
    subprocess.run([sys.executable, "-c", code], check=True)
