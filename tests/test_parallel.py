import subprocess
import sys

import pytest


def test_an_abort_waits_until_its_message_has_been_read():
    code = """if True:
        import sys
        from rhoflow.parallel import WORLD, abort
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
