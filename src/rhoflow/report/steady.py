"""The pictures and tables of a steady state, and of a diagram of branches."""

from functools import partial

import numpy as np

from rhoflow.model.diagram import Diagram
from rhoflow.model.spectrum import AtRest
from rhoflow.plotting.sheet import Panel
from rhoflow.report.tables import Rows, with_error
from rhoflow.storage.results import Results

_MOST_MODES = 5


def panels(results: Results) -> dict[str, Panel]:
    """By the name of each one's file. There are none for other results."""
    rest, diagram = results.pde, results.diagram
    if diagram:
        return {name: partial(diagram.plot, show=name) for name in diagram.quantities[:3]}
    if not isinstance(rest, AtRest):
        return {}
    modes = {f"mode_{k}": partial(rest.plot_mode, k) for k in range(len(rest.rates))[:_MOST_MODES]}
    return {"density": lambda ax: rest.density().plot(ax), **modes}


def title(results: Results) -> str:
    if results.diagram:
        return f"steady states along {results.diagram.name}"
    assert isinstance(results.pde, AtRest)
    return f"{'a stable' if results.pde.is_stable else 'an unstable'} steady state"


def tables(results: Results) -> dict[str, Rows]:
    """By heading."""
    if results.diagram:
        return _of_diagram(results.diagram)
    rest = results.pde
    assert isinstance(rest, AtRest)
    columns, rates = rest.diagnostics, [["mode", "rate", ""]]
    values = [
        [name.replace("_", " "), with_error(columns[name][0], columns[f"{name}_error"][0])]
        for name in columns
        if f"{name}_error" in columns
    ]
    for k, rate in enumerate(rest.rates):
        remark = "a symmetry" if rest.is_symmetry[k] else "unstable" if rate < 0 else ""
        rates.append([str(k), with_error(rate, rest.rate_errors[k]), remark])
    return {"Diagnostics": [["quantity", "value"], *values]} | (
        {"Rates": rates} if rates[1:] else {}
    )


def _of_diagram(diagram: Diagram) -> dict[str, Rows]:
    table, events = diagram.table, [["kind", diagram.name]]
    for kind, values, errors in (
        ("bifurcation", diagram.bifurcations, diagram.bifurcation_errors),
        ("fold", diagram.folds, diagram.fold_errors),
    ):
        events += [[kind, with_error(*pair)] for pair in zip(values, errors, strict=True)]
    branches = [["branch", "states", "stable", "from", "to"]]
    for number in np.unique(table["branch"]):
        rows = table["branch"] == number
        ends = [f"{value:.6g}" for value in table["parameter"][rows][[0, -1]]]
        branches.append([str(number), str(rows.sum()), str(table["stable"][rows].sum()), *ends])
    return ({"Bifurcations and folds": events} if events[1:] else {}) | {"Branches": branches}


def remarks(results: Results) -> list[str]:
    found = results.diagram or results.pde
    assert found
    nodes = found.nodes if isinstance(found, Diagram) else found.meshes[-1]["nodes"]
    error = "" if found.reached is None else f"; estimated relative error {found.reached:.1e}"
    return [f"The mesh has {nodes:,} nodes{error}.", *found.notes]
