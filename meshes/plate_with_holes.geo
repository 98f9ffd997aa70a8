// [-1.5, 1.5] x [-1, 1] with three round holes, in curved triangles.
SetFactory("OpenCASCADE");
Rectangle(1) = {-1.5, -1, 0, 3, 2};
Disk(2) = {-0.8, 0.3, 0, 0.3};
Disk(3) = {0.8, 0.4, 0, 0.25};
Disk(4) = {0.3, -0.5, 0, 0.2};
BooleanDifference(5) = {Surface{1}; Delete;}{Surface{2:4}; Delete;};
Physical Surface("plate") = {5};

Mesh.MeshSizeMax = 0.15;
Mesh.ElementOrder = 2;
