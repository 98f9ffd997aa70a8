"""Matrix products on the rows of one array, for the sums w·x in a unit and for their gradients."""

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_inlined
from rhoflow.core.lanes import WIDTH, Lanes, least, load, most, spread, store

TILE = 4 * WIDTH  # columns that are worked on together

Tile = tuple[Lanes, Lanes, Lanes, Lanes]


@kernel_inlined
def _load(rows: Array, row: int, tile: int) -> Tile:
    at = row * (rows.shape[1] >> 3) + 4 * tile
    return load(rows, at), load(rows, at + 1), load(rows, at + 2), load(rows, at + 3)


@kernel_inlined
def _store(rows: Array, row: int, tile: int, values: Tile, limits: Array) -> None:
    at, low, high = row * (rows.shape[1] >> 3) + 4 * tile, limits[row, 0], limits[row, 1]
    for k in range(4):
        store(rows, at + k, least(high, most(low, values[k])))


@kernel_inlined
def _add(sums: Tile, factor: float, values: Tile) -> Tile:
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )


@kernel_inlined
def _begin(rows: Array, row: int, tile: int, adds: bool) -> Tile:
    return _load(rows, row, tile) if adds else (spread(0.0), spread(0.0), spread(0.0), spread(0.0))


@kernel
def combine(
    rows: Array, targets: Indices, factors: Array, sources: Indices, limits: Array, adds: bool
) -> None:
    """Set rows[targets] to factors @ rows[sources], or add that, and clip each to its limits."""
    tiles, grouped = rows.shape[1] // TILE, len(targets) - len(targets) % 4
    for tile in range(tiles):
        for k in range(0, grouped, 4):
            a, b = _begin(rows, targets[k], tile, adds), _begin(rows, targets[k + 1], tile, adds)
            c, d = (
                _begin(rows, targets[k + 2], tile, adds),
                _begin(rows, targets[k + 3], tile, adds),
            )
            for j in range(len(sources)):
                values = _load(rows, sources[j], tile)
                a, b = _add(a, factors[k, j], values), _add(b, factors[k + 1, j], values)
                c, d = _add(c, factors[k + 2, j], values), _add(d, factors[k + 3, j], values)
            _store(rows, targets[k], tile, a, limits)
            _store(rows, targets[k + 1], tile, b, limits)
            _store(rows, targets[k + 2], tile, c, limits)
            _store(rows, targets[k + 3], tile, d, limits)
        for k in range(grouped, len(targets)):
            a = _begin(rows, targets[k], tile, adds)
            for j in range(len(sources)):
                a = _add(a, factors[k, j], _load(rows, sources[j], tile))
            _store(rows, targets[k], tile, a, limits)
