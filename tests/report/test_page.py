"""The report, the figures and the animation of stored runs."""

import subprocess
import sys
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import rhoflow as rf
from rhoflow.report.export import write_animation, write_figures
from rhoflow.report.page import write_report
from rhoflow.report.panels import Panels

# A run turns a fault in its report into a warning.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

MESHES = Path(__file__).parents[2] / "meshes"
SGD = {"neurons": 40, "step": 1e-3, "replicas": 2}


def case(dim, save=(0.1, 0.2), **tables):
    domain = {"box": [[-1, 1]] * dim, "h": 0.25}
    start = {"density": "exp(-4.5*r**2)"}
    return {"domain": domain, "initial": start, "time": {"save": save}} | tables


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed((directory / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    tables = case(1, network={"target": "2 + x", "delta": 0.3}, sgd=SGD)
    del tables["domain"]["h"]
    return rf.run(tables, tmp_path_factory.mktemp("line"))


def test_the_page_stands_alone_and_has_the_numbers(line):
    page = Page(line.directory)
    (image,) = page.links
    assert (
        b64decode(image.removeprefix("data:image/png;base64,"))
        == (line.directory / "overview.png").read_bytes()
    )
    risk, error = line.diagnostics["risk"][-1], line.diagnostics["risk_error"][-1]
    shown = next(text for text in page.texts[page.texts.index("0.2") :] if "±" in text)
    assert list(map(float, shown.split("±"))) == pytest.approx([risk, error], abs=error / 10)
    assert {f"{line.w2[-1].mean():.4g}", "2 + x"} <= set(page.texts)
    assert page.texts.count("passed") == 3 and f"{line.status.title()}: " not in page.texts
    assert list(Panels(line).overview()) == [
        "fit", "densities", "density", "risk", "free_energy", "w2",
    ]  # fmt: skip


def test_inputs_are_named_relative_to_the_case(tmp_path):
    for name in "cases/V&é.csv", "data/start.csv":
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("x,f\n0,1\n1,2\n")
    (tmp_path / "cases/case.toml").write_text(
        f"""domain = {{ box = [[0, 1]], h = 0.25 }}
        energy = {{ entropy = 1, potential = ["x", "V&é.csv"] }}
        initial.density = "{tmp_path}/data/start.csv"
        time.save = 0.1""",
        "utf-8",
    )
    texts = Page(rf.run(tmp_path / "cases/case.toml", tmp_path / "out").directory).texts
    assert {"[x, V&é.csv]", "../data/start.csv"} <= set(texts)
    assert not [text for text in texts if str(tmp_path) in text]


def test_results_plot_the_pde_and_the_ensemble_together(line):
    density, risk, w2 = Figure().subplots(3)
    line.plot(density, t=0.1)
    assert len(density.lines) == len(density.patches) == 1
    labels = [text.get_text() for text in line.plot(risk, "risk").get_legend().texts]
    assert labels == ["PDE ± error", "SGD, mean and range of 2"]
    assert line.plot(w2, "w2").lines[0].get_ydata() == pytest.approx(line.w2.mean(axis=1))


def test_users_text_stays_text_and_failed_checks_show(line, tmp_path):
    text = "</td><script>alert('&amp; $x$')</script>"
    results = replace(
        rf.load(line.directory), status="failed", message=text, versions={text: text},
        case={"network": {"target": text}},
    )  # fmt: skip
    results.pde.meshes[0]["mass_drift"] = 1e-6
    write_report(results, tmp_path)
    page = Page(tmp_path)
    assert "script" not in page.tags
    assert page.texts.count(text) == 3 and f"Failed: {text}" in page.texts
    assert page.texts.count("FAILED") == 1
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "overview.png"}


def test_figures_and_animation(line, tmp_path):
    paths = write_figures(line, tmp_path, "pdf")
    assert len(paths) == 7 and all(path.read_bytes().startswith(b"%PDF") for path in paths)
    with Image.open(write_animation(line, tmp_path)) as animation:
        assert animation.n_frames == 3
    with pytest.raises(rf.InputError, match="png or pdf"):
        write_figures(line, tmp_path, "../svg")


@pytest.mark.parametrize(
    ("tables", "panels", "images"),
    [
        (
            case(2, network={"target": "2 + x", "delta": 0.4}, sgd=SGD | {"paths": 3}),
            "target fit density risk free_energy w2 paths",
            2,
        ),
        (
            case(3, [0.1], network={"target": "2 + x", "delta": 0}),
            "target fit density risk free_energy variance",
            2,
        ),
        (
            case(2, [0.1], network={"target": "2 + x/2", "delta": 0})
            | {"domain": {"mesh": str(MESHES / "plate_with_holes.msh")}, "solver": {"degree": 2}},
            "target fit density risk free_energy variance",
            2,
        ),
        (
            case(1, {"every": 0.001, "until": 0.1}, energy={"entropy": 1}, sgd=SGD),
            "densities density free_energy w2",
            1,
        ),
        (
            case(4, [0.01], network={"target": "2 + x", "delta": 0.9}, sgd=SGD | {"neurons": 5}),
            "particles_first particles risk",
            1,
        ),
    ],
)
def test_each_kind_of_run_gets_its_pictures(tmp_path, tables, panels, images):
    results = rf.run(tables, tmp_path)
    assert list(Panels(results).overview()) == panels.split()
    page = Page(tmp_path)
    assert len(page.links) == images and len(page.texts) < 600
    assert not any("nan" in text.lower() for text in page.texts)


def test_a_network_trained_on_data_shows_its_fit(tmp_path):
    x = np.linspace(-1, 1, 50)
    np.savetxt(tmp_path / "data.csv", np.column_stack([x, 200 + 0 * x]), delimiter=",")
    tables = case(1, network={"delta": 0.3}, sgd=SGD | {"data": str(tmp_path / "data.csv")})
    ax = Figure().add_subplot()
    Panels(rf.run(tables, tmp_path / "out")).overview()["fit"](ax)
    x, fit = ax.lines[0].get_data()
    assert np.trapezoid(fit, x) == pytest.approx(400, 1e-3)


def test_a_run_that_blew_up_before_its_first_saved_time(tmp_path):
    tables = case(2, [1], energy={"entropy": 1, "interaction": "log(r)/(2*pi)"})
    tables["initial"]["mass"], tables["domain"]["h"] = 100, 0.1
    with pytest.raises(rf.BlowUp):
        rf.run(tables, tmp_path)
    results = rf.load(tmp_path)
    assert results.times.tolist() == [0]
    assert any(text.startswith("Failed: the density blows up") for text in Page(tmp_path).texts)
    with Image.open(write_animation(results, tmp_path)) as animation:
        assert animation.n_frames == 1


def test_a_run_with_no_results_yet_still_has_a_page(line, tmp_path):
    write_report(replace(line, pde=None, sgd=None, w2=None, status="unfinished"), tmp_path)
    page = Page(tmp_path)
    assert not page.links and "2 + x" in page.texts


def test_a_report_loads_neither_pyplot_nor_numba(line, tmp_path):
    script = (
        "import sys, rhoflow, rhoflow.report.page as page;"
        "page.write_report(rhoflow.load(sys.argv[1]), sys.argv[2]);"
        "assert not {'matplotlib.pyplot', 'numba', 'dolfinx'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, line.directory, tmp_path], check=True, timeout=120
    )
