// The unit disc, in curved triangles.
SetFactory("OpenCASCADE");
Disk(1) = {0, 0, 0, 1};
Physical Surface("disc") = {1};

Mesh.MeshSizeMax = 0.15;
Mesh.ElementOrder = 2;
