"""The wider family in case files, in stored results, after a checkpoint and on several ranks."""

import json

import numpy as np
import pytest
from commands import signal_at
from solving import run_script

import rhoflow as rf

COMMON = {
    "domain": {"box": [[0, 1]]},
    "initial": {"density": "0.5 + 0.5*cos(pi*x)"},
    "time": {"save": [0.1, 0.3]},
    "solver": {"tolerance": 1e-2},
}
CROWD = COMMON | {
    "energy": {
        "internal": "0.05*(rho*log(rho) + (1 - rho)*log(1 - rho))",
        "poisson": {"strength": "-1 - t", "screening": 2},
        "porous_medium": {"exponent": 0.7, "coefficient": "0.01*t"},
    },
    "flow": {"mobility": "rho*(1 - rho)", "birth_death": 0.5},
}
SWARM = COMMON | {
    "energy": {"entropy": "0.1/(1 + t)", "potential": "t*x", "interaction": "(1 - t)*r**2 + r**4"},
    "flow": {"birth_death": "2*t"},
    "sgd": {"particles": 50, "step": 0.01},
}


@pytest.mark.parametrize("case", [CROWD, SWARM])
def test_a_case_resumes_exactly_and_its_problem_is_stored(tmp_path, case):
    with pytest.raises(rf.Interrupted):
        rf.run(case, tmp_path / "a", progress=signal_at("PDE", 0.7))
    resumed, whole = rf.run(case, tmp_path / "a", resume=True), rf.run(case, tmp_path / "b")
    for name, column in whole.diagnostics.items():
        assert np.array_equal(resumed.diagnostics[name], column), name
    flow = whole.pde.problem
    assert flow.options == case["flow"]
    assert whole.density().mesh.ceiling == flow.ceiling == (1 if case is CROWD else np.inf)
    again = rf.solve(flow, case["initial"]["density"], [0.1, 0.3], tolerance=1e-2)
    assert np.array_equal(again.diagnostics["mean_x"], whole.diagnostics["mean_x"])
    assert repr(rf.save(tmp_path / "c", again).pde.problem.terms[0]) == repr(flow.terms[0])
    rebuilt = rf.load(tmp_path / "c").pde.problem
    assert rf.free_energy(rebuilt, "x/2") == pytest.approx(rf.free_energy(flow, "x/2"), rel=1e-12)


SCRIPT = """
    import json
    import rhoflow as rf
    from mpi4py import MPI

    box, disc, Flow = rf.Box([(0, 1), (-1, 1)]), rf.Ball([0, 0], 1), rf.GradientFlow
    pull, crowded = rf.Entropy("0.05 + t/9") + rf.Poisson(-3), "rho*(1 - rho)"
    cases = [
        (Flow(box, pull, birth_death=1), {"h": 0.5, "degree": 4}),
        (Flow(box, pull, birth_death=1), {"h": 0.2, "method": "implicit"}),
        (Flow(disc, pull, mobility=crowded), {"h": 0.7, "degree": 3}),
        (Flow(box, rf.Potential("x + t*y"), mobility=crowded), {"h": 0.1}),
    ]
    found = []
    for flow, options in cases:
        for comm in MPI.COMM_SELF, MPI.COMM_WORLD:
            pde = rf.solve(flow, "exp(-r**2)", [0.2], step_tolerance=1e-2, comm=comm, **options)
            found.append([*pde.density().values, pde.diagnostics["dissipation"][-1]])
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
"""


def test_ranks_agree(tmp_path):
    process = run_script(tmp_path, 2, SCRIPT)
    assert process.returncode == 0, process.stderr
    found = json.loads(process.stdout)
    for alone, shared in zip(found[::2], found[1::2], strict=True):
        assert shared == pytest.approx(alone, rel=1e-6, abs=1e-7)
