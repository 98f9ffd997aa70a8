"""Keeping a few of a run's many meshes built."""

from collections import deque
from collections.abc import Callable
from weakref import WeakValueDictionary

from rhoflow.mesh.meshes import CellMesh


class RecentMeshes:
    """Keeps the two that were last asked for, and finds any other that something else keeps."""

    def __init__(self) -> None:
        self._alive = WeakValueDictionary[str, CellMesh]()
        self._latest = deque[CellMesh](maxlen=2)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecentMeshes, ()

    def get(self, name: str, build: Callable[[], CellMesh]) -> CellMesh:
        mesh = self._alive[name] = self._alive.get(name) or build()
        if mesh in self._latest:
            self._latest.remove(mesh)
        self._latest.append(mesh)
        return mesh
