"""Running a reader in a process of its own, with bounded time and memory.

The process is this module, run as a program.
"""

import os
import resource
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from rhoflow.core.limits import machine_memory
from rhoflow.errors import InputError

MEMORY_SHARE = 0.5
_WAITING = 10  # times the limit on computing, for a busy machine or a slow disk


def run_isolated(module: str, arguments: list[object], folder: Path, seconds: int) -> None:
    """Call `module.main(*arguments)`, with strings, in `folder`. It prints nothing.

    Raises TimeoutError after `seconds` of computing, and PermissionError if seccomp killed it.
    """
    memory = int(MEMORY_SHARE * machine_memory())
    command = [sys.executable, "-BPm", __name__, *map(str, [seconds, memory, module, *arguments])]
    settings = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONUTF8": "1",
        # Several threads would give each rank another mesh.
        **dict.fromkeys(("OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS"), "1"),
    }
    try:
        run = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=min(_WAITING * seconds, seconds + 600),
        )
        status, reason = run.returncode, run.stdout.decode(errors="replace")
    except subprocess.TimeoutExpired:
        status, reason = -signal.SIGXCPU, ""
    if status == -signal.SIGXCPU:
        raise TimeoutError
    if status == -signal.SIGSYS:
        raise PermissionError
    if status:
        raise InputError(
            reason or f"its reader crashed, or needed over {memory / 1e9:.2g} GB of memory"
        )


def _serve(seconds: str, memory: str, module: str, *arguments: str) -> None:
    report, failure = os.dup(1), ""
    os.dup2(2, 1)  # only the cause of a failure gets out, and no endless chatter
    limits = {resource.RLIMIT_CPU: seconds, resource.RLIMIT_AS: memory, resource.RLIMIT_CORE: "0"}
    for kind, wanted in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        if ceiling == resource.RLIM_INFINITY or int(wanted) < ceiling:
            resource.setrlimit(kind, (int(wanted), ceiling))
    try:
        import_module(module).main(*arguments)
    except InputError as error:
        failure = str(error)
    except (ImportError, OSError) as error:
        failure = f"it cannot be read: {error}"
    except MemoryError:
        os._exit(1)
    except Exception as error:
        failure = describe_damage(error)
    os.write(report, " ".join(failure.split())[:500].encode(errors="replace"))
    os._exit(bool(failure))


def describe_damage(error: Exception) -> str:
    """For any other error of a parser, since they fail on a damaged file in every way there is."""
    reason = " ".join(f"{type(error).__name__} {error}".split())[:200]
    return f"it is damaged, truncated or of an unknown kind ({reason})"


if __name__ == "__main__":
    _serve(*sys.argv[1:])
