"""Problems as users state them. Nothing here needs MPI or a solver."""
