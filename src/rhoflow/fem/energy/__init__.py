"""The free energy on a mesh, and the convolutions that its terms ask for."""
