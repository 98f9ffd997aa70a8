"""./run, with stand-ins for micromamba and for the Python that it installs."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from packaging.requirements import Requirement

# Each stand-in logs its step, then fails or waits for a line on a pipe if the test asks it to.
STEP = """#!/bin/sh
echo {step} >>"$CALLS"
[ "$FAIL_AT" != {step} ] || {{ echo "no such package"; exit 1; }}
[ "$PAUSE_AT" != {step} ] || read -r _ <"$PIPE"
"""
PYTHON = STEP.format(step="package")
MICROMAMBA = f"""{STEP.format(step="environment")}
mkdir -p "$4/bin" "$4/etc/conda/activate.d"
echo 'export ACTIVATED=yes$UNSET' >"$4/etc/conda/activate.d/set.sh"
cp "$FAKE_PYTHON" "$4/bin/python"
"""
BOTH = ["environment", "package"]


class Checkout:
    def __init__(self, folder):
        self.folder, self.root, self.tools = folder, folder / "checkout", folder / "tools"
        self.root.mkdir()
        self.tools.mkdir()
        shutil.copy(Path(__file__).parents[1] / "run", self.root)
        (self.root / "environment.yml").write_text("dependencies: [python]\n")
        (self.root / "pyproject.toml").write_text("[project]\n")
        for path, script in [(self.tools / "micromamba", MICROMAMBA), (folder / "python", PYTHON)]:
            path.write_text(script)
            path.chmod(0o755)
        os.mkfifo(folder / "pipe")

    def mock(self, name, script):
        (self.tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.tools / name).chmod(0o755)

    def start(self, *command, **variables):
        environment = {
            "PATH": f"{self.tools}:{os.defpath}",
            "HOME": self.folder / "home",
            "CALLS": self.folder / "calls",
            "PIPE": self.folder / "pipe",
            "FAKE_PYTHON": self.folder / "python",
        }
        return subprocess.Popen(
            [self.root / "run", *command], cwd=self.folder, env=environment | variables, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            start_new_session=True,
        )  # fmt: skip

    def run(self, *command, status=0, input="", **variables):
        process = self.start(*command, **variables)
        output, errors = process.communicate(input, timeout=60)
        assert process.returncode == status, errors
        return output, errors

    def steps(self, **variables):
        """The steps that one more run takes."""
        calls = self.folder / "calls"
        calls.write_text("")
        self.run("true", **variables)
        return calls.read_text().split()

    def paused(self):
        """Waits until a stand-in pauses, and holds it there until closed."""
        return open(self.folder / "pipe", "w")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_the_command_gets_the_callers_folder_arguments_and_streams(checkout):
    script = 'pwd; echo "$1"; echo $ACTIVATED; command -v python; cat; exit 7'
    output, _ = checkout.run("sh", "-c", script, "sh", "a  *", status=7, input="typed")
    python = checkout.root / ".environment/prefix/bin/python"
    assert output.splitlines() == [str(checkout.folder), "a  *", "yes", str(python), "typed"]


def test_only_what_is_stale_is_built(checkout):
    assert checkout.steps() == BOTH
    assert checkout.steps() == []
    (checkout.root / "pyproject.toml").write_text("[project]\nname = 'other'\n")
    assert checkout.steps() == ["package"]
    (checkout.root / "environment.yml").write_text("dependencies: [python, numpy]\n")
    assert checkout.steps() == BOTH
    shutil.rmtree(checkout.root / ".environment/prefix")
    assert checkout.steps() == BOTH
    checkout.root = checkout.root.rename(checkout.folder / "moved")
    assert checkout.steps() == BOTH
    assert checkout.steps() == []


@pytest.mark.parametrize(("step", "redone"), [("environment", BOTH), ("package", ["package"])])
def test_a_killed_step_is_done_again(checkout, step, redone):
    process = checkout.start("true", PAUSE_AT=step)
    with checkout.paused():
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    assert checkout.steps() == redone


@pytest.mark.parametrize(
    ("step", "name"), [("environment", "environment.yml"), ("package", "pyproject.toml")]
)
def test_a_failed_step_is_shown_and_undoing_its_cause_builds_again(checkout, step, name):
    checkout.run("true")
    working = (checkout.root / name).read_text()
    (checkout.root / name).write_text("a mistake")
    output, errors = checkout.run("echo", "ran", status=1, FAIL_AT=step)
    assert output == "" and "no such package" in errors and "build.log" in errors
    (checkout.root / name).write_text(working)
    assert step in checkout.steps()


def test_an_edit_during_the_build_is_not_lost(checkout):
    process = checkout.start("true", PAUSE_AT="environment")
    with checkout.paused():
        (checkout.root / "environment.yml").write_text("dependencies: [python, numpy]\n")
    process.communicate()
    assert checkout.steps() == BOTH


def test_two_first_runs_build_once(checkout):
    first = checkout.start("echo", "first", PAUSE_AT="environment")
    with checkout.paused():
        second = checkout.start("echo", "second")
        assert "waiting" in second.stderr.readline()
    assert [process.communicate()[0] for process in (first, second)] == ["first\n", "second\n"]
    assert (checkout.folder / "calls").read_text().split() == BOTH


def test_a_path_with_spaces_stays_out_of_the_environments(checkout):
    checkout.root = checkout.root.rename(checkout.folder / "my projects")
    prefix, _ = checkout.run("printenv", "CONDA_PREFIX")
    assert prefix.startswith(f"{checkout.folder}/home/.cache/rhoflow/")
    assert "RHOFLOW_ENV" in checkout.run("true", status=1, RHOFLOW_ENV="my env")[1]


def test_the_environment_can_be_kept_elsewhere(checkout):
    prefix, _ = checkout.run("printenv", "CONDA_PREFIX", RHOFLOW_ENV="elsewhere")
    assert prefix == f"{checkout.folder}/elsewhere/prefix\n"
    assert checkout.steps(RHOFLOW_ENV=checkout.folder / "elsewhere") == []


def test_with_nothing_to_fetch_micromamba_it_says_what_to_install(checkout):
    (checkout.tools / "micromamba").unlink()
    for name in ("bash", "dirname", "flock", "mkdir", "readlink", "rm", "uname"):
        (checkout.tools / name).symlink_to(shutil.which(name))
    assert "install micromamba" in checkout.run("true", status=1, PATH=checkout.tools)[1]


def test_a_changed_kernel_drops_the_machine_code_of_every_package(checkout):
    source = checkout.root / "src/rhoflow"
    texts = {"a/helper.py": "@inlined", "a/plain.py": "", "b/other.py": "import numba"}
    for name, text in texts.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
        (source / name).with_name("__pycache__").mkdir(exist_ok=True)
    checkout.run("true")
    caches = [
        source / name / f"__pycache__/caller.{end}" for name in "ab" for end in ("nbi", "nbc")
    ]

    def kept_after_changing(*names):
        for path in caches:
            path.touch()
        time.sleep(0.02)  # a tick of the file system's clock
        for name in names:
            (source / name).touch()
        assert checkout.steps() == []
        return [path for path in caches if path.exists()]

    assert kept_after_changing("a/plain.py") == caches
    assert kept_after_changing("a/helper.py") == []
    assert kept_after_changing() == caches


def test_kernels_are_dropped_at_any_depth_and_everywhere_when_their_options_change(checkout):
    source = checkout.root / "src/rhoflow"
    cache = source / "a/b/c/d/__pycache__/caller.nbi"
    for name in "a/b/c/d/helper.py", "core/compiling.py":
        (source / name).parent.mkdir(parents=True)
        (source / name).write_text("@kernel")
    cache.parent.mkdir()
    checkout.run("true")
    for name in "a/b/c/d/helper.py", "core/compiling.py":
        cache.touch()
        checkout.run("true")
        assert cache.exists()
        time.sleep(0.02)
        (source / name).touch()
        checkout.run("true")
        assert not cache.exists()
    assert not list(source.rglob("__pycache__/__pycache__"))


def test_a_file_system_without_locks(checkout):
    checkout.mock("flock", 'echo "flock: 9: Function not implemented" >&2; exit 71')
    output, errors = checkout.run("echo", "ran")
    assert output == "ran\n" and "cannot be locked" in errors


@pytest.mark.parametrize(("machine", "is_from_conda"), [("x86_64", False), ("aarch64", True)])
def test_gmsh_comes_from_conda_where_it_has_no_wheel(checkout, machine, is_from_conda):
    shutil.copy(Path(__file__).parents[1] / "environment.yml", checkout.root)
    checkout.mock("uname", f"echo {machine}")
    checkout.run("true")
    lines = (checkout.root / ".environment/environment.yml").read_text().splitlines()
    assert ("  - python-gmsh" in lines) == is_from_conda
    (wheel,) = (line.split("#")[0].strip(" -") for line in lines if "- gmsh" in line)
    assert Requirement(wheel).marker.evaluate({"platform_machine": machine}) != is_from_conda


def test_the_build_compiles_the_source_to_bytecode(checkout):
    (checkout.root / "src/rhoflow").mkdir(parents=True)
    (checkout.folder / "python").write_text('#!/bin/sh\necho "$2" >>"$CALLS"\n')
    assert checkout.steps() == ["environment", "pip", "compileall"]
