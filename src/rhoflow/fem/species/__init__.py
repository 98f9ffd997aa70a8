"""Several species on one mesh, which the steppers see as one density."""
