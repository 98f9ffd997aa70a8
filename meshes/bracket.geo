// An angle bracket in the unit cube, 0.3 thick, with a hole through its foot.
SetFactory("OpenCASCADE");
Box(1) = {0, 0, 0, 1, 1, 0.3};
Box(2) = {0, 0, 0, 0.3, 1, 1};
Cylinder(3) = {0.65, 0.5, 0, 0, 0, 0.3, 0.18};
BooleanUnion(4) = {Volume{1}; Delete;}{Volume{2}; Delete;};
BooleanDifference(5) = {Volume{4}; Delete;}{Volume{3}; Delete;};
Physical Volume("bracket") = {5};

Mesh.MeshSizeMax = 0.12;
