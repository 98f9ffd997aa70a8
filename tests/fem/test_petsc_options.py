"""An option is used or refused, and those in a case write nothing."""

import pytest

import rhoflow as rf

FLOW = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Entropy(1))


def iterations(**options):
    result = rf.solve(FLOW, "1 + x", [0.1], h=0.1, method="implicit", petsc_options=options)
    return result.meshes[0]["iterations_per_solve"]


def test_nested_solvers_get_their_options():
    assert iterations(pc_type="asm", sub_pc_type="lu") <= 1 < iterations(pc_type="asm")


def test_conjugate_gradients_work():
    assert 0 < iterations(ksp_type="cg") < 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pc_typ": "lu"}, "did not use pc_typ"),
        ({"pc_type": "jacobi", "sub_pc_type": "lu"}, "did not use sub_pc_type"),
        ({"pc_type": "luu"}, "cannot work with.*luu"),
        ({"ksp_type": "cg", "ksp_pc_side": "right"}, "cannot work with"),
    ],
)
def test_an_unused_option_is_refused_even_if_no_step_is_implicit(options, message):
    with pytest.raises(rf.InputError, match=message):
        rf.solve(FLOW, 1, [0.1], h=0.5, method="explicit", petsc_options=options)


@pytest.mark.parametrize(
    "options",
    [
        {"ksp_view": "ascii:notes.txt"},
        {"ksp_monitor": ":notes.txt"},
        {"-ksp_view_mat": "binary"},
        {"pc_type": "python", "pc_python_type": "os.getcwd"},
        {"pc_type": "lu -ksp_view :notes.txt"},
    ],
)
def test_a_case_sets_no_option_that_writes_or_loads(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    case = {
        "domain": {"box": [[0, 1]], "h": 0.1},
        "energy": {"entropy": 1},
        "initial": {"density": "x"},
        "time": {"save": [1]},
        "solver": {"method": "implicit", "petsc_options": options},
    }
    with pytest.raises(rf.InputError, match="petsc_options"):
        rf.run(case, "out")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
