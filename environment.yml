name: rhoflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - mpich
  - petsc=*=real*
  - petsc4py
  - slepc4py
  - mpi4py
  - h5py=*=mpi_mpich*
  - libblas=*=*openblas # the default, BLIS, is several times slower
  - numpy>=2.2
  - scipy>=1.15
  - numba>=0.61.2
  - matplotlib-base
  - meshio
  - pillow
  - libseccomp # confines .geo scripts, through pyseccomp
  - cloudpickle
  - psutil
  - threadpoolctl
  # Gmsh's wheel links against these; conda-forge's own Gmsh would add 2 GB.
  - libglu
  - libgl
  - xorg-libxcursor
  - xorg-libxfixes
  - xorg-libxft
  - xorg-libxinerama
  - xorg-libxrender
  # Development.
  - hatchling
  - editables
  - mypy
  - pytest
  - pytest-xdist
  - ruff
  - pip
  - pip:
      - pyseccomp
      - pot==0.9.7.post1 # sparse costs; newer than conda-forge's
      - gmsh; platform_machine == 'x86_64' # elsewhere, ./run adds conda-forge's python-gmsh
