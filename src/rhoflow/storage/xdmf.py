"""The index through which ParaView reads the stored densities."""

from collections.abc import Iterable, Iterator

from rhoflow.storage.blocks import DATASET

_TOPOLOGIES = {
    (1, 2): "Polyline",
    (2, 3): "Triangle",
    (2, 4): "Quadrilateral",
    (3, 4): "Tetrahedron",
    (3, 8): "Hexahedron",
}


def index_lines(
    folder: str, dim: int, nodes: int, cells: int, corners: int, times: Iterable[float]
) -> Iterator[str]:
    """`folder` holds points.h5, cells.h5 and a density-K.h5 for each time."""

    def item(name: str, shape: object, kind: str = "Float") -> str:
        return (
            f'<DataItem Dimensions="{shape}" NumberType="{kind}" Precision="8" Format="HDF">'
            f"{folder}/{name}.h5:/{DATASET}</DataItem>"
        )

    mesh = (
        f'<Topology TopologyType="{_TOPOLOGIES[dim, corners]}" NumberOfElements="{cells}" '
        f'NodesPerElement="{corners}">{item("cells", f"{cells} {corners}", "Int")}</Topology>\n'
        f'<Geometry GeometryType="XYZ">{item("points", f"{nodes} 3")}</Geometry>\n'
    )
    yield '<?xml version="1.0"?>\n<Xdmf Version="3.0"><Domain>\n'
    yield '<Grid Name="density" GridType="Collection" CollectionType="Temporal">\n'
    for index, t in enumerate(times):
        yield (
            f'<Grid Name="density-{index}" GridType="Uniform"><Time Value="{t!r}"/>\n{mesh}'
            '<Attribute Name="density" AttributeType="Scalar" Center="Node">'
            f"{item(f'density-{index}', nodes)}</Attribute></Grid>\n"
        )
    yield "</Grid></Domain></Xdmf>\n"
