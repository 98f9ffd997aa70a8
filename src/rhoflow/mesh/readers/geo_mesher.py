"""Meshing a .geo script, in an isolated process."""

import os

import gmsh

from rhoflow.errors import InputError
from rhoflow.mesh.readers.confinement import confine

# Set after the script, which may have set them otherwise.
_OPTIONS = {
    "General.AbortOnError": 2,
    "General.Verbosity": 1,  # or the script's log would be written into the mesh
    "General.NumThreads": 1,
    **{f"Mesh.MaxNumThreads{dim}D": 1 for dim in (1, 2, 3)},
    "Mesh.Binary": 1,
    "Mesh.MshFileVersion": 4.1,
    "Mesh.PartitionSplitMeshFiles": 0,
    "Mesh.SaveParametric": 0,
}


def main(script: str, output: str, trust: str) -> None:
    gmsh.initialize(readConfigFiles=False)
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.option.setNumber("General.NumThreads", 1)
    descriptor = os.open(output, os.O_WRONLY | os.O_CREAT)
    if trust != "True":
        try:
            confine()
        except Exception as error:
            raise InputError(
                f"a .geo file is a script, and this system cannot confine it ({error}). That needs "
                "Linux with libseccomp and pyseccomp. If you trust the script, pass trust=True or "
                "--trust"
            ) from None
    try:
        _mesh(script)
        os.dup2(descriptor, 0)  # where a confined process writes every file
        gmsh.write(output)
    except Exception as error:  # the only kind that Gmsh raises
        reason = str(error) or "it may have run out of memory"
        raise InputError(f"Gmsh could not mesh it: {reason}") from None


def _mesh(script: str) -> None:
    gmsh.merge(script)
    if error := gmsh.logger.getLastError():  # a script may tell Gmsh to carry on after errors
        raise InputError(error)
    for name, value in _OPTIONS.items():
        gmsh.option.setNumber(name, value)
    dim = gmsh.model.getDimension()
    if dim < 1:
        raise InputError("it defines no curve, surface or volume")
    if not len(gmsh.model.mesh.getElementTypes(dim)):  # a script may mesh itself
        gmsh.model.mesh.generate(dim)
    if not gmsh.model.getPhysicalGroups(dim):
        gmsh.option.setNumber("Mesh.SaveAll", 1)
