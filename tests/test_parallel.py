import subprocess
import sys

import pytest
from solving import run_script


def test_an_abort_waits_until_its_message_has_been_read():
    code = """if True:
        import sys
        from rhoflow.core.parallel import WORLD, abort
        print("the cause", file=sys.stderr)
        print(flush=True)
        abort(WORLD, 3)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.7)
        assert "the cause" in process.stderr.read()
    assert process.returncode == 3


def test_large_arrays_are_built_once_a_machine_and_not_copied(tmp_path):
    script = """
        import os, tempfile, tracemalloc
        import numpy as np, rhoflow as rf
        from rhoflow.core.parallel import WORLD
        tempfile.tempdir, calls = os.path.dirname(__file__), []

        def build():
            calls.append(1)
            table = np.arange(2e6).reshape(-1, 2).T
            return lambda at: table[1, at]

        build_once = rf.once_per_machine
        tracemalloc.start()
        assert build_once(build)(5) == 11
        assert WORLD.allreduce(len(calls)) == 1
        assert (tracemalloc.get_traced_memory()[1] > 8e6) == (WORLD.rank == 0)
        assert os.listdir(tempfile.tempdir) == ["script.py"]
        try:
            build_once(lambda: rf.Mesh("absent.msh"))
        except rf.InputError as error:
            print(error)
    """
    process = run_script(tmp_path, 3, script)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("no such file") == 3
