"""The index through which ParaView reads the stored densities on linear cells."""

from collections.abc import Iterable, Iterator

from rhoflow.storage.blocks import DATASET
from rhoflow.storage.meshes import Layout

_TOPOLOGIES = {
    (1, 2): "Polyline",
    (2, 3): "Triangle",
    (2, 4): "Quadrilateral",
    (3, 4): "Tetrahedron",
    (3, 8): "Hexahedron",
}


def index_lines(layouts: list[Layout], times: Iterable[float]) -> Iterator[str]:
    """Each time has a layout."""
    yield '<?xml version="1.0"?>\n<Xdmf Version="3.0"><Domain>\n'
    yield '<Grid Name="density" GridType="Collection" CollectionType="Temporal">\n'
    for index, (layout, t) in enumerate(zip(layouts, times, strict=True)):
        yield _grid(layout, index, t)
    yield "</Grid></Domain></Xdmf>\n"


def _grid(layout: Layout, index: int, t: float) -> str:
    folder, stems, dim = layout["folder"], layout["xdmf"], layout["dim"]
    nodes, cells, corners = layout["nodes"], layout["cells"], layout["corners"]

    def item(name: str, shape: object, kind: str = "Float") -> str:
        return (
            f'<DataItem Dimensions="{shape}" NumberType="{kind}" Precision="8" Format="HDF">'
            f"{folder}/{name}.h5:/{DATASET}</DataItem>"
        )

    return (
        f'<Grid Name="density-{index}" GridType="Uniform"><Time Value="{t!r}"/>\n'
        f'<Topology TopologyType="{_TOPOLOGIES[dim, corners]}" NumberOfElements="{cells}" '
        f'NodesPerElement="{corners}">'
        f"{item(stems['cells'], f'{cells} {corners}', 'Int')}</Topology>\n"
        f'<Geometry GeometryType="XYZ">{item(stems["points"], f"{nodes} 3")}</Geometry>\n'
        '<Attribute Name="density" AttributeType="Scalar" Center="Node">'
        f"{item(stems['density'] + f'-{index}', nodes)}</Attribute></Grid>\n"
    )
