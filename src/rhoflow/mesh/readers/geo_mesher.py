"""A program that meshes script.geo into script.msh, in the working directory."""

import gmsh

_OPTIONS = {"Mesh.Binary": 1, "Mesh.MshFileVersion": 4.1, "Mesh.SaveParametric": 0}


def main() -> None:
    gmsh.initialize(readConfigFiles=False)
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.option.setNumber("General.NumThreads", 1)
    gmsh.merge("script.geo")
    for name, value in _OPTIONS.items():
        gmsh.option.setNumber(name, value)
    dim = gmsh.model.getDimension()
    if dim < 1:
        raise SystemExit("it defines no curve, surface or volume")
    if not len(gmsh.model.mesh.getElementTypes(dim)):  # a script may mesh itself
        gmsh.model.mesh.generate(dim)
    if not gmsh.model.getPhysicalGroups(dim):
        gmsh.option.setNumber("Mesh.SaveAll", 1)
    gmsh.write("script.msh")


if __name__ == "__main__":
    main()
