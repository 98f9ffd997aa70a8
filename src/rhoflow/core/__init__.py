"""What every other package needs: checks, limits, quadrature, compiler options and MPI."""
