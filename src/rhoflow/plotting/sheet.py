"""Panels on a grid of fixed size, since Matplotlib's layout engines draw everything twice."""

import io
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

Panel = Callable[[Axes], object]

_WIDTH, _HEIGHT = 4.7, 3.6  # of a panel, in inches
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.9, 0.3, 0.55, 0.4
_COLOUR_BAR = 0.7


def sheet(panels: Sequence[Panel], columns: int, dpi: int = 100) -> Figure:
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((columns * _WIDTH, rows * _HEIGHT), dpi)
    figure.set_layout_engine("none")  # whatever the user's matplotlibrc asks for
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        ax = figure.add_axes((0, 0, 1, 1))
        ax.locator_params("x", nbins=5, steps=[1, 2, 5, 10])  # ticks take most of the drawing time
        ax.locator_params("y", nbins=6)
        panel(ax)
        width = _WIDTH - _LEFT - _RIGHT - _COLOUR_BAR * bool(ax.images)
        ax.set_position((
            (column + _LEFT / _WIDTH) / columns,
            (rows - 1 - row + _BOTTOM / _HEIGHT) / rows,
            width / _WIDTH / columns,
            (1 - (_BOTTOM + _TOP) / _HEIGHT) / rows,
        ))  # fmt: skip
    return figure


def as_image(figure: Figure) -> Image.Image:
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    return Image.frombytes("RGBA", size, pixels).convert("RGB")


def as_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    as_image(figure).save(file, "png", compress_level=3)
    return file.getvalue()
