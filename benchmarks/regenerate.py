"""Run the benchmarks, and put their tables into docs/performance.md.

    ./run python benchmarks/regenerate.py [NAME...]

A script's output, from its first heading on, replaces what stands between <!-- NAME --> and
<!-- /NAME --> on that page. If a script fails, its tables stay and the others still run.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
OPTIONS = {
    "pde_speed": "--quick",
    "wider_family": "--peers DOLFINx",
    "random_problems": "300 --seed 11000",
    "linear_flows": "--full",
}


def regenerate(name):
    """Whether it succeeded."""
    began, command = time.monotonic(), [HERE / f"{name}.py", *OPTIONS.get(name, "").split()]
    print(f"running {name}", flush=True)
    done = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True)
    details, heading, tables = done.stdout.partition("### ")
    print(f"{details}{name} took {time.monotonic() - began:.0f} s", flush=True)
    if done.returncode or not heading:
        return False
    before, opening, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition(f"<!-- /{name} -->")
    PAGE.write_text(f"{before}{opening}\n{heading}{tables.strip()}\n\n{closing}{after}")
    return True


if __name__ == "__main__":
    marked = re.findall(r"<!-- (\w+) -->\n.*?<!-- /\1 -->", PAGE.read_text(), re.DOTALL)
    if unknown := set(sys.argv[1:]) - set(marked):
        sys.exit(f"no tables are named {', '.join(sorted(unknown))}; there are {', '.join(marked)}")
    if failed := [name for name in sys.argv[1:] or marked if not regenerate(name)]:
        sys.exit(f"these failed, and their tables are as before: {', '.join(failed)}")
