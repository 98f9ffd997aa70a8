"""Run the benchmarks, and put their tables into docs/performance.md.

    ./run python benchmarks/regenerate.py [NAME...]

A script's output replaces what stands between <!-- NAME --> and <!-- /NAME --> on that page.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"

if __name__ == "__main__":
    for name in sys.argv[1:] or re.findall(r"<!-- (\w+) -->", PAGE.read_text()):
        print(f"running {name}", flush=True)
        output = subprocess.check_output([sys.executable, HERE / f"{name}.py"], text=True)
        before, opening, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        PAGE.write_text(f"{before}{opening}\n{output.strip()}\n\n{closing}{after}")
