"""report.html, which needs no other file, and overview.png."""

from base64 import b64encode
from html import escape
from pathlib import Path
from typing import Any

from rhoflow.model.network import BumpNetwork
from rhoflow.plotting.sheet import as_png, sheet
from rhoflow.report import tables
from rhoflow.report.files import write_whole
from rhoflow.report.panels import Panels

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1200px;
       margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: .3rem; }
h2 { font-size: 1.2rem; margin: 2rem 0 .4rem; border-bottom: 1px solid #ddd; }
p { margin: .4rem 0; overflow-wrap: anywhere; }
img { max-width: 100%; }
div { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem; }
th, td { text-align: left; padding: .15rem .8rem; white-space: nowrap; }
.text td + td { white-space: normal; overflow-wrap: anywhere; font-family: monospace; }
tr:nth-child(even) { background: #f3f5f7; }
.warning { border-left: 5px solid #D55E00; background: #fdf1e8; padding: .5rem .8rem; }
</style>"""


def write_report(results: Any, directory: str | Path) -> Path:
    panels = Panels(results)
    chosen = list(panels.overview().values())
    overview = as_png(sheet(chosen, 2 if len(chosen) == 4 else 3))
    write_whole(Path(directory, "overview.png"), overview)
    parts = [_HEAD, *_summary(results, panels.dim), _image(overview, "Overview of the run")]
    # The overview already has every density of a 1D run, and three of a flow's in 2D.
    is_shown = len(results.pde.times) <= (1 if isinstance(results.pde.problem, BumpNetwork) else 3)
    if panels.dim == 3 or (panels.dim == 2 and not is_shown):
        parts += [
            _tag("h2", "The density over time"),
            _tag("p", _caption(panels)),
            _image(as_png(sheet(*panels.snapshots())), "The density at several times"),
        ]
    page = "\n".join([*parts, *_numbers(results), "</html>\n"])
    return write_whole(Path(directory, "report.html"), page.encode(errors="replace"))


def _summary(results: Any, dim: int) -> list[str]:
    pde = results.pde
    kind = "Bump network" if isinstance(pde.problem, BumpNetwork) else "Gradient flow"
    title = f"{kind} in {dim}D, to t = {pde.times[-1]:g}"
    parts = [_tag("title", f"rhoflow: {title}"), _tag("h1", title)]
    if results.status != "done":
        warning = f"This run did not finish ({results.status}). {results.message or ''}"
        parts.append(_tag("p", warning, ' class="warning"'))
    accuracy = "Its error was not estimated."
    if pde.reached is not None:
        accuracy = f"The diagnostics' estimated relative error is at most {pde.reached:.1e}."
    facts = f"The density is on {pde.meshes[-1]['nodes']:,} nodes. {accuracy}"
    return parts + [_tag("p", sentence) for sentence in (facts, *pde.notes)]


def _caption(panels: Panels) -> str:
    caption = "An arrow on a colour bar marks values above its end, such as a layer on a wall."
    if panels.dim == 3:
        caption += " Slices pass near the final centre of mass."
    if panels.sgd is not None:
        near = " near the slice" * (panels.dim == 3)
        caption += f" Dots are up to 1,000 of the first replica's neurons{near}."
    return caption


def _numbers(results: Any) -> list[str]:
    pde = results.pde
    parts = [_tag("h2", "Diagnostics"), _table(tables.diagnostics(pde))]
    if len(pde.times) > tables.MOST_TIMES:
        parts.append(_tag("p", f"diagnostics.csv has all {len(pde.times):,} times."))
    if results.sgd is not None:
        parts += [_tag("h2", "SGD"), _table(tables.ensemble(results))]
    return [
        *parts,
        _tag("h2", "Checks on every time step"),
        _table(tables.checks(pde)),
        _tag("h2", "Meshes"),
        _table(tables.meshes(pde)),
        _tag("h2", "Case"),
        _table(tables.settings(results.case, "key"), "text"),
        _tag("h2", "Versions"),
        _table(tables.settings(results.versions, "library"), "text"),
    ]


def _tag(name: str, text: str, attributes: str = "") -> str:
    """The one way for text to enter the page."""
    return f"<{name}{attributes}>{escape(text)}</{name}>"


def _table(rows: tables.Rows, kind: str = "numbers") -> str:
    lines = [
        f"<tr>{''.join(_tag('td' if index else 'th', cell) for cell in row)}</tr>\n"
        for index, row in enumerate(rows)
    ]
    return f'<div><table class="{kind}">\n{"".join(lines)}</table></div>'


def _image(png: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{b64encode(png).decode()}">'
