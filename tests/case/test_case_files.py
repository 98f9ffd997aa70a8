import inspect
import random
import re

import pytest
from commands import FLOW, NETWORK, ROOT, tables, write_case

import rhoflow as rf
from rhoflow.case.problem import build_problem
from rhoflow.case.schema import TABLES, resolve
from rhoflow.fem.solve import METHODS


@pytest.mark.parametrize("written", ["1/20", '"1/20"', "1 / 20 # small", ".05", "5e-2", "20^-1"])
def test_numbers_as_people_write_them(tmp_path, written):
    assert tables(tmp_path, NETWORK.replace("0.2", written))["network"]["delta"] == 0.05
    assert tables(tmp_path, NETWORK, f"network.delta={written}")["network"]["delta"] == 0.05


def test_arithmetic_in_lists_and_not_in_text(tmp_path):
    text = FLOW.replace("[0.1, 0.2]", "[1/8, 1., 2*pi]").replace("1 + x", "max(1/2, x) # 1/2]")
    case = tables(tmp_path, text, "domain.box=[[-1/2, 1], [0, 1]]")
    assert case["time"]["save"] == [0.125, 1, 6.283185307179586]
    assert case["domain"]["box"] == [[-0.5, 1], [0, 1]]
    assert case["initial"]["density"] == "max(1/2, x) # 1/2]"


def test_windows_files(tmp_path):
    text = "\ufeff" + NETWORK.replace("0.2", "1/5").replace("\n", "\r\n")
    assert tables(tmp_path, text) == tables(tmp_path, NETWORK)


def test_settings(tmp_path):
    case = tables(
        tmp_path, NETWORK, "network.target=2 - x^2", "sgd.neurons=1e3", "domain.h=",
        "time.save={every = 0.1, until = 0.35}", "solver.petsc_options.ksp_type=gmres",
        "network.projection=false", "sgd.seed=12345678901234567891",
    )  # fmt: skip
    assert case["network"]["target"] == "2 - x^2"
    assert case["network"]["projection"] is False
    assert (case["sgd"]["neurons"], case["sgd"]["seed"]) == (1000, 12345678901234567891)
    assert case["time"]["save"] == [0.1, 0.2, 0.3, 0.35]
    assert case["solver"] == {"method": "auto", "petsc_options": {"ksp_type": "gmres"}}
    assert "h" not in case["domain"]
    assert "sgd" not in tables(tmp_path, NETWORK, "sgd=")


def test_lists_of_terms_add_up(tmp_path):
    case = tables(
        tmp_path, FLOW, "energy.entropy=[0.1, 1/5]", 'energy.potential=["x", 2]',
        "energy.porous_medium=[{exponent = 3}, {coefficient = 2}]", "energy.interaction=r^2",
    )  # fmt: skip
    assert build_problem(case).energy == (
        rf.Entropy(0.1) + rf.Entropy(0.2) + rf.PorousMedium(3, 1) + rf.PorousMedium(2, 2)
        + rf.Potential("x") + rf.Potential("2") + rf.Interaction("r^2")
    )  # fmt: skip


def test_paths_are_relative_to_the_case_file(tmp_path):
    case = tables(tmp_path, FLOW, 'energy.potential=["x/2", "data/v.csv"]')
    assert case["energy"]["potential"] == ["x/2", str(tmp_path / "data" / "v.csv")]


def test_a_resolved_case_resolves_to_itself(tmp_path):
    for path in [write_case(tmp_path), *ROOT.glob("examples/*.toml")]:
        assert resolve(case := resolve(path)) == case


def test_defaults_are_those_of_python(tmp_path):
    for table, function in {"network": rf.BumpNetwork, "sgd": rf.sgd, "solver": rf.solve}.items():
        parameters = inspect.signature(function).parameters
        for key, (_, default) in TABLES[table].keys.items():
            if isinstance(default, int | float | str):
                assert parameters[key].default == default
    for method in METHODS:
        tables(tmp_path, FLOW, f"solver.method={method}")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("delta", "detla", "unknown key network.detla; did you mean network.delta?"),
        ("[network]", "[Network]", "did you mean network?"),
        ("tau = 0.01", "tolerance = 0.01", "did you mean solver.tolerance?"),
        ("[domain]", "tau = 1\n[domain]", "did you mean network.tau?"),
        ("tau", "zzz", "use target, delta, tau"),
        ("delta = 0.2", "", "network.delta is missing"),
        ("0.2", "0,2", "line 8, 'delta = 0,2'"),
        ("0.2", '"0,2"', "network.delta"),
        ("0.2", "1/0", "network.delta"),
        ("0.2", "9**9**9", "network.delta"),
        ("0.2", "nan", "network.delta must be a finite number"),
        ("0.2", "1" * 400, "network.delta is too large"),
        ("0.2", "true", "network.delta must be a finite number"),
        ("0.2", '"x"', "network.delta must be a number"),
        ("0.2", "[" * 5000, "nested too deeply"),
        ('"1 - exp(x - 1)"', "1 - exp(x - 1)", 'go in "quotes"'),
        ('"1 - exp(x - 1)"', "“2 - x”", "straight quotes"),
        ('"1 - exp(x - 1)"', '"C:\\Users\\f.csv"', "write paths with /"),
        ('target = "1 - exp(x - 1)"', "", "network.target is missing"),
        ("h = 0.05", "refine = 1", "domain.refine is for a mesh file"),
        ("h = 0.05", 'mesh = "a.msh"', "domain.box and domain.mesh cannot both"),
        ("[initial]", "[initial]\nmass = 2", "initial.mass is for [energy]"),
        ("[initial]", "[initial]\ntime = 2", "initial.time goes with initial.result"),
        ("[0.1, 0.5]", "[0.5, 0.1]", "time.save"),
        ("[0.1, 0.5]", "{ every = 1e-9, until = 1 }", "time.save has more than"),
        ("neurons = 50", "neurons = 2.5", "sgd.neurons must be a whole number"),
        ("neurons = 50", "", "sgd.neurons or sgd.particles"),
        ("[sgd]", "[[sgd]]", "sgd must be a table"),
    ],
)
def test_refusals_name_the_cause(tmp_path, old, new, message):
    with pytest.raises(rf.InputError, match=re.escape(message)):
        tables(tmp_path, NETWORK.replace(old, new))


@pytest.mark.parametrize("setting", ["delta", "delta=1", "network.delta.x=1", "network.data="])
def test_bad_settings(tmp_path, setting):
    with pytest.raises(rf.InputError, match="--set"):
        tables(tmp_path, NETWORK, setting)


def test_mangled_cases_are_read_or_refused(tmp_path):
    generator, outcomes = random.Random(0), set()
    scraps = [
        *"[]{}=,.\"'#/\\\n-",
        "1/2",
        "[]",
        "{}",
        "true",
        "1979-05-27",
        "inf",
        '"""',
        "é",
        "\0",
    ]
    for _ in range(600):
        words = re.split(r"(\W)", generator.choice([NETWORK, FLOW]))
        words[generator.randrange(len(words))] = generator.choice(scraps)
        try:
            outcomes.add(type(build_problem(tables(tmp_path, "".join(words)))))
        except rf.InputError as error:
            outcomes.add(type(error))
    assert outcomes == {rf.BumpNetwork, rf.GradientFlow, rf.InputError}
