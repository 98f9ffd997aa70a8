"""Figures as separate files, and the animation."""

from pathlib import Path

from PIL import Image

from rhoflow.errors import InputError
from rhoflow.plotting.sheet import as_image, sheet
from rhoflow.report import steady
from rhoflow.report.panels import Panels
from rhoflow.storage.files import Writer
from rhoflow.storage.layout import FIGURES
from rhoflow.storage.results import Results

_FORMATS = ("png", "pdf")
_MOST_FRAMES = 60


def write_figures(results: Results, directory: str | Path, format: str = "png") -> list[Path]:
    """Each panel of the overview, and the density over time, into `directory`/figures."""
    if format not in _FORMATS:
        raise InputError(f"the figures' format must be {' or '.join(_FORMATS)}, not {format!r}")
    panels = None if results.is_at_rest else Panels(results)
    singles = panels.overview() if panels else steady.panels(results)
    groups = {name: ([panel], 1) for name, panel in singles.items()}
    paths = []
    for name, group in (groups | ({"snapshots": panels.snapshots()} if panels else {})).items():
        paths.append(Path(directory, FIGURES, f"{name}.{format}"))
        with Writer().replacing(paths[-1]) as file:
            sheet(*group).savefig(file, format=format, dpi=200)
    return paths


def write_animation(results: Results, directory: str | Path) -> Path:
    """A frame for each saved time, or for an even choice of them."""
    panels, path = Panels(results), Path(directory, "animation.gif")
    times = panels.spread_times(_MOST_FRAMES)
    planes = [panels.densities(times, plane, ratio=6) for plane in panels.planes]
    frames = (as_image(sheet(row, 3, dpi=120)) for row in zip(*planes, strict=True))
    # The default palette would leave out the colours of a small peak.
    first, *rest = (frame.quantize(method=Image.Quantize.MAXCOVERAGE) for frame in frames)
    pauses = [min(600, 6000 // len(times))] * len(rest) + [1500]  # in milliseconds
    with Writer().replacing(path) as file:
        first.save(file, "gif", save_all=True, append_images=rest, duration=pauses, loop=0)
    return path
