"""report.html, which needs no other file, and overview.png."""

from base64 import b64encode
from html import escape
from pathlib import Path

from rhoflow.plotting.points import MOST_DOTS
from rhoflow.plotting.sheet import as_png, sheet
from rhoflow.report import steady, tables
from rhoflow.report.panels import Panels
from rhoflow.storage.files import Writer
from rhoflow.storage.results import Results
from rhoflow.storage.views import particle_noun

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


def write_report(results: Results, directory: str | Path) -> Path:
    parts, files = [_HEAD, _without_paths(_summary(results), results)], {}
    if results.is_at_rest:
        files["overview.png"] = as_png(sheet([*steady.panels(results).values()], 3))
        parts.append(_image(files["overview.png"], "Overview of the steady states"))
    elif results.pde or results.sgd:
        panels = Panels(results)
        chosen = panels.overview()
        files["overview.png"] = as_png(sheet([*chosen.values()], 2 if len(chosen) == 4 else 3))
        parts.append(_image(files["overview.png"], "Overview of the run"))
        shown = sum(name.startswith("density") for name in chosen)
        if results.pde and (panels.dim == 3 or (panels.dim == 2 and len(results.times) > shown)):
            parts += [
                _tag("h2", "The density over time"),
                _image(as_png(sheet(*panels.snapshots())), "The density at several times"),
            ]
        if results.pde and panels.dim > 1:
            parts.append(_tag("p", _caption(results, panels.dim)))
    page = "\n".join([*parts, _without_paths(_numbers(results), results), "</html>\n"])
    for name, content in (files | {"report.html": page.encode(errors="replace")}).items():
        with Writer().replacing(Path(directory, name)) as file:
            file.write(content)
    return Path(directory, "report.html")


def _without_paths(parts: list[str], results: Results) -> str:
    """A report is passed around, and should not tell where its author keeps things."""
    page = "\n".join(parts)
    for path in sorted(results.input_names, key=len, reverse=True):
        page = page.replace(escape(path), escape(results.input_names[path]))
    return page.replace(escape(f"{results.directory}/"), "")


def _summary(results: Results) -> list[str]:
    pde, title = results.pde, "Gradient flow"
    if network := results.case.get("network"):
        title = "Two-layer network" if "unit" in network else "Bump network"
    if results.is_at_rest:
        title += f": {steady.title(results)}"
    elif pde or results.sgd:
        title += f", to t = {results.times[-1]:g}"
    parts = [_tag("title", f"rhoflow: {title}"), _tag("h1", title)]
    if results.status != "done":
        parts.append(_tag("p", f"{results.status.title()}: {results.message}", ' class="warning"'))
    if results.is_at_rest:
        parts.append(_tag("p", " ".join(steady.remarks(results))))
    elif pde:
        last = pde.meshes[-1]
        facts = (
            f"The density is on {last['nodes']:,} nodes, in elements of degree {last['degree']}."
        )
        if pde.reached is not None:
            facts += f" The estimated relative error is at most {pde.reached:.1e}."
        parts.append(_tag("p", " ".join([facts, *pde.notes])))
    return parts + [_tag("p", note) for note in (results.sgd.notes if results.sgd else ())]


def _caption(results: Results, dim: int) -> str:
    caption = "An arrow on a colour bar marks values above its end, such as a layer on a wall."
    if dim == 3:
        caption += " Slices pass near the final centre of mass."
    if results.sgd:
        noun = particle_noun(results.sgd)
        caption += f" Dots are up to {MOST_DOTS:,} of the first replica's {noun}"
        caption += " near the slice." if dim == 3 else "."
    return caption


def _numbers(results: Results) -> list[str]:
    pde, sections = results.pde, {}
    if results.is_at_rest:
        pde, sections = None, {name: _table(rows) for name, rows in steady.tables(results).items()}
    if pde:
        sections["Diagnostics"] = _table(tables.diagnostics(pde))
    if results.sgd and (results.sgd.curves or results.w2 is not None):
        sections["The ensemble"] = _table(
            tables.ensemble(results.sgd, results.w2, results.w2_error)
        )
    if (pde or results.sgd) and len(results.times) > tables.MOST_TIMES:
        remark = _tag("p", f"The CSV files have all {len(results.times):,} times.")
        sections = {heading: remark + table for heading, table in sections.items()}
    if pde:
        sections["Checks on every time step"] = _table(tables.checks(pde))
        sections["Meshes"] = _table(tables.meshes(pde))
    sections["Case"] = _table(tables.case(results.case), "text")
    sections["Versions"] = _table([["library", "version"], *map(list, results.versions.items())])
    return [_tag("h2", heading) + table for heading, table in sections.items()]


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
