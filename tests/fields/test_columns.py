"""Names decide which column is what, in the same way for functions, data sets and clouds."""

import numpy as np
import pytest
from commands import command, write_case

import rhoflow as rf
from rhoflow.fields.columns import cloud_columns
from rhoflow.fields.data_sets import as_data_set
from rhoflow.fields.field import as_field
from rhoflow.fields.tables import read_table

SQUARE = rf.Box([(0, 1)] * 2)
POINTS = np.vstack([[[0, 0], [0, 1], [1, 0], [1, 1]], np.random.default_rng(0).random((8, 2))])
VALUES = 1 + POINTS @ [1, 3]
COLUMNS = {
    "x": POINTS[:, 0],
    "y": POINTS[:, 1],
    "f": VALUES,
    "g": VALUES**2,
    "0": np.zeros(12),
    "n": np.arange(12),
    "i": np.arange(12) ** 2 + 100,
    "t": [f"site {k}" for k in range(12)],
}


def write(path, header, contents, order=range(12)):
    """`contents` has a key of COLUMNS for each column."""
    rows = [",".join(str(COLUMNS[key][k]) for key in contents) for k in order]
    path.write_text("\n".join([header, *rows]), encoding="utf-8")
    return path


def assert_function_is_read(path):
    assert as_field(path, SQUARE, "target")(POINTS) == pytest.approx(VALUES, rel=1e-12)
    points, labels = as_data_set("data", path, 2)
    assert np.array_equal(points, POINTS) and np.array_equal(labels, VALUES)


@pytest.mark.parametrize(
    ("header", "contents"),
    [
        ("y,x,height", "yxf"),
        ("height,x,y", "fxy"),
        ("y (m),x (m),f", "yxf"),
        ("y_m,x_m,f", "yxf"),
        ("f(x; y),Y/mm,X [µm]", "fyx"),
        ("Points:1,Points:0,f", "yxf"),
        ("f,Points_0,Points_1,Points_2", "fxy0"),
        ("x[1],x[0],f", "yxf"),
        ("y,x2,x1", "fyx"),
        ("z,y,x", "fyx"),
        ("z,x,f", "yxf"),
        ("x,z,y,f", "0yxf"),
        ("posY,posX,speed_x", "yxf"),
        ("tip_y,tip_x,f", "yxf"),
        ("py,px,f", "yxf"),
        ("yy,xx,zz", "yxf"),
        ("f,Y0,X0", "fyx"),
        ("x,y,f,kmeans cluster", "xyfi"),
        ("value,a,b", "fxy"),
        ("height,north,east", "fyx"),
        ("Latitude,rain,Longitude", "yfx"),
        ("a,b,c", "xyf"),
        ("node id,y,x,f", "iyxf"),
        ("run,y,x,f", "nyxf"),
        ("x,y,site,f,cluster", "xytfi"),
        ("x,y,error,target", "xygf"),
        ("label,y,x", "fyx"),
        ("", "txyf"),
    ],
)
def test_names_decide(tmp_path, header, contents):
    assert_function_is_read(write(tmp_path / "a.csv", header, contents))


@pytest.mark.parametrize(
    ("header", "contents", "doubt"),
    [
        ("x,y,f,g", "xyfg", "any of 'f', 'g' may hold"),
        ("x,X (m),f", "xyf", "name the same axis"),
        ("y,east,f", "yxf", "out of place"),
        ("id,x,f", "nxf", "needs 3 columns"),
        ("x,y,id", "xyi", "needs 3 columns"),
        ("x,y,z,f", "xygf", "needs 3 columns"),
        ("", "nxyf", "4 columns"),
    ],
)
def test_doubts_about_a_function_are_named(tmp_path, header, contents, doubt):
    path = write(tmp_path / "a.csv", header, contents)
    for read in lambda: rf.Density(SQUARE, path), lambda: as_data_set("data", path, 2):
        with pytest.raises(rf.InputError, match=rf"a\.csv: .*{doubt}"):
            read()


@pytest.mark.parametrize(
    ("header", "contents"),
    [
        ("id,x,y", "nxy"),
        ("a,b,Index", "xyn"),
        ("rownames,a,b", "nxy"),
        ("x,y", "nxy"),
        (",0,1", "nxy"),
        ("y,name,x", "ytx"),
        ("x,y,cluster", "xyi"),
    ],
)
def test_row_numbers_and_labels_are_no_coordinates(tmp_path, header, contents):
    cloud = cloud_columns(read_table(write(tmp_path / "a.csv", header, contents)))
    assert np.array_equal(cloud.points, POINTS) and cloud.values is None


@pytest.mark.parametrize(
    ("header", "contents", "doubt"),
    [
        ("0,1", "xy", "pandas"),
        ("0,1", "ni", "pandas"),
        ("", "nxy", "column 1 may be a coordinate or row numbers"),
        ("a,b,run", "xyn", "'run' may be a coordinate or row numbers"),
        ("x,y,size", "xyf", "'size' beside 'x', 'y'"),
        ("x,mass,weight", "xfg", "may hold its weights"),
    ],
)
def test_doubts_about_a_cloud_are_named(tmp_path, header, contents, doubt):
    with pytest.raises(rf.InputError, match=doubt):
        cloud_columns(read_table(write(tmp_path / "a.csv", header, contents)))


def test_one_table_in_many_layouts_gives_the_same_numbers(tmp_path):
    generator, path = np.random.default_rng(0), tmp_path / "a.csv"

    def pick(*options):
        return options[generator.integers(len(options))]

    for _ in range(200):
        delimiter, quote = pick(",", ", ", ";", "\t", "  "), pick("", "", '"')
        mark = pick(".", ",") if quote or "," not in delimiter else "."
        style, case = pick("{}", "{:.17e}", "{:+.17g}"), pick(str.lower, str.upper)
        axes = pick("x|y", "x (m)|y (m)", "x_mm|y_mm", "x1|x2", "Points:0|Points:1").split("|")
        names = [*axes, pick("weight", "weight (kg)", "mass_kg")]
        table = {
            case(name): [style.format(v).replace(".", mark) for v in COLUMNS[key].tolist()]
            for name, key in zip(names, "xyf", strict=True)
        }
        table |= pick({}, {pick("id", "index", "rownames"): generator.permutation(12)})
        table |= pick({}, {"place": [pick("north", "well-7", "Zürich") for _ in range(12)]})
        order = generator.permutation(list(table)).tolist()
        rows = [order, *zip(*(table[name] for name in order), strict=True)]
        lines = [delimiter.join(f"{quote}{cell}{quote}" for cell in row) for row in rows]
        lines = [line + end for end in [pick("", delimiter)] for line in lines]
        lines.insert(generator.integers(2, 14), pick("", "# a remark"))
        lines[:0] = pick([], ["Survey of 3 May, 2024", ""], ["# made by a logger"])
        path.write_bytes(
            pick("\n", "\r\n").join(lines).encode(pick("utf-8", "utf-8-sig", "cp1252"))
        )
        assert_function_is_read(path)
        cloud = cloud_columns(read_table(path))
        assert np.array_equal(cloud.points, POINTS) and np.array_equal(cloud.values, VALUES)


def test_w2_says_what_it_read(tmp_path, capsys):
    a = write(tmp_path / "a.csv", "id,x,y,weight (kg)", "nxyf")
    b = write(tmp_path / "b.csv", "mass,Y,X", "fyx", range(11, -1, -1))
    _, output, notes = command(capsys, "w2", a, b)
    assert float(output.split()[0]) == pytest.approx(0, abs=1e-7)
    assert notes.splitlines() == [
        f"Read {a}: 12 rows in 2D; x, y = 'x', 'y'; weight = 'weight (kg)'; skipped 'id'.",
        f"Read {b}: 12 rows in 2D; x, y = 'X', 'Y'; weight = 'mass'.",
    ]


def test_a_case_says_once_what_it_read(tmp_path, capsys):
    path = write(tmp_path / "a.csv", "height,y,x,site", "fyxt")
    keys = {"network.target": "target", "initial.density": "initial density", "sgd.data": "data"}
    settings = ["domain.box=[[0, 1], [0, 1]]", *(f"{key}=a.csv" for key in keys)]
    status, output, _ = command(
        capsys, "check", write_case(tmp_path), *(f"--set={each}" for each in settings)
    )
    reading = "12 rows in 2D; x, y = 'x', 'y'; value = 'height'; skipped 'site'."
    assert status == 0
    assert [line for line in output.splitlines() if line.startswith("Read")] == [
        f"Read {path} as the {name}: {reading}" for name in keys.values()
    ]


class Frame(dict):
    """What the data frames of pandas and Polars have in common."""

    columns = property(lambda self: [*self.keys()])

    def __len__(self):
        return len(self[self.columns[0]])

    def __array__(self, dtype=None, copy=None):
        return np.column_stack([*self.values()]).astype(dtype)


def test_a_data_frame_is_read_by_name():
    x, y = POINTS.T
    sites, turned = np.array(COLUMNS["t"], object), Frame(y=y, x=x)
    assert_function_is_read(Frame(site=sites, f=VALUES.astype(object), y=y, x=x, id=COLUMNS["i"]))
    assert np.array_equal(as_data_set("data", (turned, VALUES), 2).points, POINTS)
    assert np.array_equal(rf.Cloud(Frame(py=y, px=x)).points, POINTS)
    assert rf.w2(Frame(turned, site=sites, mass=VALUES), rf.Cloud(POINTS, VALUES)) < 1e-12
    assert rf.transport_plan(Frame(a=x, b=y), Frame(b=y, a=x)).distance < 1e-12
    with pytest.raises(rf.InputError, match="column 'b': it must hold real numbers"):
        rf.w2(Frame(a=x, b=np.array([*y[1:], "?"], object)), x)


def test_aligned_headings_and_fortran_exponents(tmp_path):
    rows = [f" {y:.16E}  {x:.16E}  {f:.16E}" for (x, y), f in zip(POINTS, VALUES, strict=True)]
    text = "\n".join(["% y     x     c (mol/m^3) @ t=1", *rows]).replace("E", "D")
    (tmp_path / "a.dat").write_text(text)
    assert_function_is_read(tmp_path / "a.dat")


@pytest.mark.parametrize("name", ["my data.xlsx", "../run-2/a.csv.gz", "a.npz"])
def test_a_file_of_another_kind_is_not_taken_for_a_formula(name):
    with pytest.raises(rf.InputError, match="not a kind of file"):
        as_field(name, SQUARE, "target")
    assert as_field("x/np.pi", SQUARE, "target")(POINTS) == pytest.approx(POINTS[:, 0] / np.pi)
