"""The package as pip installs it, used from an empty folder. Nothing is downloaded."""

import csv
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
MAIN_JOB = ROOT / "examples" / "concave_2d.toml"


def call(*command, cwd=None, status=0):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def install(requirement, folder, with_solver_stack):
    """Makes a virtual environment, and returns its site-packages."""
    venv.create(folder, system_site_packages=with_solver_stack, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, requirement)
    python = folder / "bin" / "python"
    call(*PIP, "--python", python, "install", *OFFLINE, "--ignore-installed", *folder.glob("*.whl"))
    return packages


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The programs of an environment with only rhoflow, NumPy and SciPy."""
    folder = tmp_path_factory.mktemp("plain")
    packages = install(ROOT, folder, with_solver_stack=False)
    for name in ("numpy", "scipy"):
        for part in distribution(name).locate_file("").glob(f"{name}*"):
            (packages / part.name).symlink_to(part)
    return folder / "bin"


def test_linear_flows_and_the_help_need_only_numpy_and_scipy(plain, tmp_path):
    code = "from rhoflow import linear; print(*linear.limit([[1, 1]], [2], linear.Sinh(), start=0))"
    weights = call(plain / "python", "-c", code, cwd=tmp_path).stdout.split()
    assert list(map(float, weights)) == pytest.approx([1, 1])
    assert "usage: rhoflow" in call(plain / "rhoflow", "--help", cwd=tmp_path).stdout


@pytest.mark.parametrize("name", ["solve", "sgd", "w2", "run"])
def test_a_solver_says_what_to_install(plain, tmp_path, name):
    code = f"import rhoflow; rhoflow.{name}([[0, 0]], [[3, 4]])"
    last_line = call(plain / "python", "-c", code, cwd=tmp_path, status=1).stderr.splitlines()[-1]
    assert "which is not installed. Get it with" in last_line


def test_the_command_says_what_to_install(plain, tmp_path):
    (line,) = call(plain / "rhoflow", "run", MAIN_JOB, cwd=tmp_path, status=1).stderr.splitlines()
    assert "fenics-dolfinx" in line


def test_help_shows_what_a_plain_install_has(plain, tmp_path):
    shown = call(plain / "python", "-c", "import rhoflow as rf; help(rf)", cwd=tmp_path).stdout
    assert "class InputError" in shown and "class Box" in shown


def test_w2_names_one_install_that_is_enough(plain, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n0,0\n1,2\n")
    done = call(plain / "rhoflow", "w2", "a.csv", "a.csv", cwd=tmp_path, status=1)
    (line,) = done.stderr.splitlines()
    assert 'pip install "rhoflow[full]"`, which is all that W2 needs' in line
    without_conda = (
        "import sys; sys.modules |= dict.fromkeys(['dolfinx', 'h5py', 'mpi4py', 'petsc4py']); "
        "from rhoflow.cli import main; sys.exit(main())"
    )
    done = call(sys.executable, "-c", without_conda, "w2", "a.csv", "a.csv", cwd=tmp_path)
    assert float(done.stdout.split()[0]) == 0


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """A file stands where each cache would go, which stops even root."""
    for name in "__pycache__", "home":
        (tmp_path / name).touch()
    (tmp_path / "loop.py").write_text(
        "from rhoflow.core.compiling import compiled\nprint(compiled(lambda x: 2 * x)(21))"
    )
    blocked = [
        f"{name}={tmp_path}/home/x" for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    ]
    assert call("env", *blocked, sys.executable, "loop.py", cwd=tmp_path).stdout == "42\n"


def test_every_example_case_is_installed(plain, tmp_path):
    for case in ROOT.glob("examples/*.toml"):
        call(plain / "rhoflow", "init", case.stem, cwd=tmp_path)
    assert (tmp_path / MAIN_JOB.name).read_text() == MAIN_JOB.read_text()


def test_an_install_from_git_runs_the_main_job(tmp_path):
    repository, folder, work = tmp_path / "repository", tmp_path / "venv", tmp_path / "work"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".git", ".environment"))
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Everything"]):
        call(*git, *step)
    packages = install(f"git+{repository.as_uri()}", folder, with_solver_stack=True)
    shutil.rmtree(repository)
    for cache in (ROOT / "src").rglob("__pycache__"):  # spares minutes of compilation
        copy = packages / cache.relative_to(ROOT / "src")
        if copy.parent.exists():
            shutil.copytree(cache, copy, ignore=shutil.ignore_patterns("*.pyc"), dirs_exist_ok=True)

    work.mkdir()
    origin = call(folder / "bin/python", "-c", "import rhoflow; print(rhoflow.__file__)", cwd=work)
    assert origin.stdout.startswith(str(packages))
    shorter = ["--set", "time.save=[0.1]", "--set", "solver.tolerance=0.01"]
    call("mpirun", "-n", "2", folder / "bin/rhoflow", "run", MAIN_JOB, *shorter, cwd=work)
    with open(work / "results/concave_2d/sgd.csv") as table:
        distances = [float(row["w2"]) for row in csv.DictReader(table)]
    assert distances and all(0 < distance < 0.1 for distance in distances)
    assert (work / "results/concave_2d/report.html").exists()
