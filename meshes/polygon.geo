// A convex pentagon of area 3.08.
h = 0.12;
Point(1) = {-1.0, -0.8, 0, h};
Point(2) = {0.7, -1.0, 0, h};
Point(3) = {1.1, 0.2, 0, h};
Point(4) = {0.1, 1.0, 0, h};
Point(5) = {-0.9, 0.6, 0, h};
For k In {1:5}
  Line(k) = {k, k % 5 + 1};
EndFor
Curve Loop(1) = {1:5};
Plane Surface(1) = {1};
Physical Surface("polygon") = {1};
