"""Gmsh's .msh files."""

import io
import re
import struct
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.readers.cell_types import top_blocks
from rhoflow.mesh.readers.periodic_links import periodic_axes

MAX_NODE_TAG = 100_000_000  # meshio makes an array as long as the largest tag


def read_msh(path: Path) -> tuple[Array, list[CellBlock], list[int]]:
    import meshio

    content = path.read_bytes()
    if b"$MeshFormat" not in content:
        raise InputError("it is not a Gmsh mesh of format 2 or 4: it has no $MeshFormat")
    if b"$ParametricNodes" in content:
        raise InputError("it has parametric nodes; save it with Mesh.SaveParametric = 0")
    # meshio trips over sections that do not matter here, such as groups that leave out some cells.
    sections = [_section(content, name) for name in ("MeshFormat", "Nodes", "Elements")]
    if re.search(rb"\$Periodic\s(?![\s0\0]*\$End)", content):  # with any link in it
        sections.append(_section(content, "Periodic"))
    sections[0] = re.sub(rb"\n4 ", b"\n4.0 ", sections[0])  # which meshio would take for 4.1
    if (tag := _largest_node_tag(*sections[:2])) > MAX_NODE_TAG:
        raise InputError(
            f"it has a node tagged {tag:,}, and the limit is {MAX_NODE_TAG:,}; renumber its nodes "
            "(RenumberMeshNodes in Gmsh)"
        )
    warnings = io.StringIO()
    with TemporaryDirectory() as folder, redirect_stderr(warnings), np.errstate(all="ignore"):
        bare = Path(folder, "bare.msh")
        bare.write_bytes(b"".join(sections))
        try:
            mesh = meshio.gmsh.read(bare)
        except KeyError as error:
            raise InputError(
                f"its cells of type {error.args[0]} are not supported; save it with a lower "
                "Mesh.ElementOrder, or with Mesh.SecondOrderIncomplete = 0"
            ) from None
    if "not closed" in warnings.getvalue():
        raise InputError("it is damaged: a section is shorter than it says")
    cells = ((block.type, block.data) for block in mesh.cells)
    blocks = top_blocks(cells, is_from_gmsh=True)
    if not mesh.gmsh_periodic:
        return mesh.points, blocks, []
    corners = [block.nodes[:, (block.places % 1 == 0).all(axis=1)] for block in blocks]
    used = np.unique(np.concatenate(corners, axis=None))
    return mesh.points, blocks, periodic_axes(mesh.points[used], mesh.gmsh_periodic)


def _largest_node_tag(header: bytes, nodes: bytes) -> int:
    """It may be 0 where no tag is near the limit."""
    version, is_binary, size_bytes = header.split()[1:4]
    has_tags_apart = version >= b"4.1"  # in older formats each tag is followed by its coordinates
    if is_binary != b"1":
        pattern = rb"\n[ \t]*(\d{9,})" + (rb"(?=[ \t\r]*\n)" if has_tags_apart else b"")
        return max(map(int, re.findall(pattern, nodes)), default=0)
    if version.startswith(b"2"):  # meshio accepts only 1, 2, 3, ...
        return 0
    size = "I" if has_tags_apart and size_bytes == b"4" else "Q"
    file, largest = io.BytesIO(nodes.partition(b"\n")[2]), 0

    def read(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, file.read(struct.calcsize(layout)))

    for _ in range(read("=" + size * (4 if has_tags_apart else 2))[0]):
        *_, is_parametric, count = read("=3i" + size)
        if is_parametric:  # which meshio refuses
            break
        tag = np.dtype(size if has_tags_apart else "I")
        stride = tag.itemsize + (0 if has_tags_apart else 24)
        tags = np.ndarray(count, tag, file.read(count * (tag.itemsize + 24)), strides=stride)
        largest = max(largest, int(tags.max(initial=0)))
    return largest


def _section(content: bytes, name: str) -> bytes:
    start = re.search(rb"\$%b\s" % name.encode(), content)
    if start is None:
        raise InputError(f"it has no ${name} section; it may be truncated")
    last_line = f"$End{name}".encode()
    end = content.find(last_line, start.end())
    if end < 0:
        raise InputError(f"it is truncated: its ${name} section does not end")
    return content[start.start() : end] + last_line + b"\n"
