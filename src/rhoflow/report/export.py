"""Figures as separate files, and the animation."""

import io
from pathlib import Path
from typing import Any

from rhoflow.errors import InputError
from rhoflow.plotting.sheet import as_image, sheet
from rhoflow.report.files import write_whole
from rhoflow.report.panels import Panels, spread_indices

FORMATS = ("png", "pdf")
_MOST_FRAMES = 60


def write_figures(results: Any, directory: str | Path, format: str = "png") -> list[Path]:
    """Each panel of the overview, and the density over time, into `directory`/figures."""
    if format not in FORMATS:
        raise InputError(f"the figures' format must be {' or '.join(FORMATS)}, not {format!r}")
    panels = Panels(results)
    groups = {name: ([panel], 1) for name, panel in panels.overview().items()}
    paths = []
    for name, group in (groups | {"snapshots": panels.snapshots()}).items():
        file = io.BytesIO()
        sheet(*group).savefig(file, format=format, dpi=200)
        paths.append(write_whole(Path(directory, "figures", f"{name}.{format}"), file.getvalue()))
    return paths


def write_animation(results: Any, directory: str | Path) -> Path:
    """A frame for each saved time, or for an even choice of them."""
    panels = Panels(results)
    indices = spread_indices(len(results.pde.times), _MOST_FRAMES)
    planes = [panels.densities(indices, plane) for plane in panels.planes]
    first, *rest = (as_image(sheet(row, 3, dpi=120)) for row in zip(*planes, strict=True))
    pause = min(600, 6000 // len(indices))  # in milliseconds
    file = io.BytesIO()
    durations = [pause] * len(rest) + [1500]
    first.save(file, "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return write_whole(Path(directory, "animation.gif"), file.getvalue())
