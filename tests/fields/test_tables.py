"""Tables as people and programs write them."""

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.fields.columns import function_columns
from rhoflow.fields.tables import read_table

VALUES = [[0.5, -1.25], [2, 0.003]]
XY = ["x", "y"]


def written(folder, text):
    (folder / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "data.csv"


def read(folder, text):
    return read_table(written(folder, text))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("0.5,-1.25\n2,3e-3", None),
        ("x, y\n0.5, -1.25\n2, 0.003\n", XY),
        ("\ufeffx,y\r\n0.5,-1.25\r\n\r\n2,0.003\r\n", XY),
        ("x,y\r0.5,-1.25\r2,0.003\r", XY),
        ("x;y\n0,5;-1,25\n2;3,00E-03\n", XY),
        ("sep=;\nx;y\n0.5;−1.25\n;\n2;0.003\n", XY),
        ("x (m)\ty (m)\n0,5\t-1,25\n2\t0,003\n", ["x (m)", "y (m)"]),
        ("  x     y\n  0.5  -1.25\n  2     0.003\n", XY),
        ("0,5 -1,25\n2 0,003\n", None),
        ("Run 3; May, 2024\n\nx,y\n0.5,-1.25\n2,0.003\n", XY),
        ("Some measured values\n0.5 -1.25\n2 0.003\n", None),
        (",Title,,\n,,,\n,x,y,\n,0.5,-1.25,\n,2,0.003,\n,,,\n", XY),
        ('"x","y"\n"0,5","-1,25"\n"2","0,003"\n', XY),
        ("# made today\n# x y\n0.5,-1.25 # first\n# gap\n2,0.003\n", XY),
        (",x,y\n0,0.5,-1.25\n1,2.0,0.003\n", XY),
        ("\tx\ty\n7\t0.5\t-1.25\n3\t2.0\t0.003\n", XY),
        (" x y\n0 0.5 -1.25\n1 2.0 0.003\n", XY),
        (",0,1\n0,0.5,-1.25\n1,2.0,0.003\n", ["0", "1"]),
        ('"","x","y"\n"1",0.5,-1.25\n"2",2,0.003\n', XY),
        ("x,y\nm,kg/m\n0.5,-1.25\n2,0.003\n", XY),
        ("Run 3, May\nx,y\n,s\n0.5,-1.25\n2,0.003\n", XY),
        ("x y\n[m]\n0.5 -1.25\n2 0.003\n", XY),
        ("x;y\nplace;height\nm;m\n0,5;-1,25\n2;0,003\n", XY),
        ("east,north\n(m),(km)\n0.5,-1.25\n2,0.003\n", ["east", "north"]),
        ("Run 3, May\neast,north\n0.5,-1.25\n2,0.003\n", ["east", "north"]),
        ("0.5,-1.25,origin\n2,0.003\n", None),
        ("x,y\n0.5,-1.25,origin\n2,0.003\n", XY),
        ("x,y,note\n0.5,-1.25\n2,0.003\n", XY),
        ('site,x,y\n"Site #1, north",0.5,-1.25\nSite 2,2,0.003\n', XY),
        ("when;x;y\n01.02.2024;0,5;-1,25\n2024-02-02 10:30;2;0,003\n", XY),
        ("id,x,y\n1a,0.5,-1.25\n2,2,0.003\n", XY),
        ("#,x,y\n1,0.5,-1.25\n2,2,0.003\n", XY),
        ('"x" "y"\n"1" 0.5 -1.25\n"2" 2 0.003\n', XY),
        ("x,y\nfirst,0.5,-1.25\nsecond,2,0.003\n", XY),
        ("x\t\ty\n0.5\t\t-1.25\n2.000000000\t0.003\n", XY),
        ("# columns: y x\n-1.25 0.5\n0.003 2\n", XY),
        ("% y x\n-1.25 0.5\n0.003 2\n", XY),
        ("Rows,2\nx,y\n0.5,-1.25\n2,0.003\n", XY),
        ("```csv\nx,y\n0.5,-1.25\n2,0.003\n```\n", XY),
        ("Größe\nx,y\n0.5,-1.25\n2,0.003\n".encode("cp1252"), XY),
    ],
)
def test_each_spelling_gives_the_clean_table(tmp_path, text, columns):
    found = function_columns(table := read(tmp_path, text), 1, [])
    used = [*found.axes, found.value]
    assert table.values[:, used].tolist() == VALUES
    assert (table.names and [table.names[k] for k in used]) == columns


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0,0\n3,4\n", [[0, 0], [3, 4]]),
        ("0,1\n0.5,0.25\n1,2\n", [[0, 1], [0.5, 0.25], [1, 2]]),
        ("x (m)\n0,25\n1,5\n", [[0.25], [1.5]]),
        ("# x (m)\n0,25\n", [[0.25]]),
        ("1.500\n1.250\n", [[1.5], [1.25]]),
        ("x y\n0,25\n", [[0, 25]]),
        ("x;y\n0.5;1.500\n1;950\n", [[0.5, 1.5], [1, 950]]),
        ("3,4", [[3, 4]]),
        ("value\n0,5\n1,25\n", [[0.5], [1.25]]),
        ("0,5\n1,025\n", [[0.5], [1.025]]),
        ("Points\nx,y\n0,5\n1,25\n", [[0, 5], [1, 25]]),
    ],
)
def test_commas_between_whole_numbers(tmp_path, text, values):
    assert read(tmp_path, text).values.tolist() == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row"),
        ("x,y\n", "no row"),
        ("x,y\n1.5,2\n\n3.5\n", "line 4, column 2: the value is missing"),
        ("x,y\n1.5,\n3.5,4\n", "line 2, column 2: the value is missing"),
        ("1.5,2\n3,4,5\n", "line 2 has 3 cells"),
        ("1.5,2\n3,nan\n", "line 2, column 2: 'nan'"),
        ("1.5,2\n3,#N/A\n", "line 2"),
        ("1.5,2\n#DIV/0!,3\n", "line 2"),
        ("1.5,oops\n3,4\n5,6\n", "line 1, column 2: 'oops'"),
        ("x,y\noops,1.5\n3,4\n5,6\n", "line 2, column 1: 'oops'"),
        ("x,y\nNA,NA\n3.5,4\n5,6\n", "line 2, column 1: 'NA'"),
        ("x,y\n1.5,2\nTotal,2\n", "line 3, column 1: 'Total'"),
        ("x;y\n1.234;2,5\n", "one decimal mark"),
        ('x,y\n"1,234",2\n', "thousands"),
        ("0,1\n0.6369616873214543,0.2697867137638703\n", "pandas"),
        ("0,1\n0.5,0.25\n", "pandas"),
        ("site,x,f\na,0,1\n#2,0.5,9\nb,1,2\n", "line 3 may be a comment"),
        ("site,x,f\na,0,1\nb,1,2\nMean,0.5,1.5\n", "line 4 may sum up"),
        ("site,x,f\na,0,1\nb,1,2\nc,0.5,4\nSumme,1.5,7\n", "line 5 may sum up"),
        ("x;f\n0;1.500\n1;950\n2;2.250\n", "line 2: '1.500' may have .* thousands"),
        ("x\tf\n0\t1.500\n1\t950\n", "thousands"),
        ("1.500\n950\n2.250\n", "thousands"),
        ("Some values\n0,25\n1,5\n", "two numbers, or one"),
        ("a,b\n1.5,2 kg\n2.5,3 kg\n", "'2 kg'"),
        ("1.5 m,2 m\n3,4\n5,6\n", "line 1"),
        ("x,f,note\n0,1,250.5,a\n1,2,b\n2,3,c\n", "line 2 has 4 cells"),
        ("y,x\n0.5,1,2\n0.7,3,4\n", "header.*does not match"),
        ("x,y\n1,2\nx,y\n3,4\n5,6\n", "line 3"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_and_ambiguities_are_named(tmp_path, text, cause):
    with pytest.raises(rf.InputError, match=rf"data\.csv: .*{cause}"):
        rf.Density(rf.Box([(0, 1)]), written(tmp_path, text))


def test_numpy_round_trips(tmp_path):
    generator = np.random.default_rng(0)
    for width, delimiter, header in np.ndindex(3, 4, 2):
        values = generator.normal(size=(5, width + 1)) * 10.0 ** generator.integers(-30, 30)
        names = list("abc"[: width + 1]) * header
        mark = " ,;\t"[delimiter]
        np.savetxt(tmp_path / "a.txt", values, delimiter=mark, header=mark.join(names))
        table = read_table(tmp_path / "a.txt")
        assert np.array_equal(table.values, values)
        assert table.names == (names or None)


def test_a_very_long_row(tmp_path):
    assert read(tmp_path, "0.123456789 " * 12_000).values.shape == (1, 12_000)


def test_npy_files(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(3))
    assert read_table(path).values.tolist() == [[0], [1], [2]]
    np.save(path, np.array([(1, 2.5)], [("x", int), ("y", float)]))
    assert (read_table(path).values.tolist(), read_table(path).names) == ([[1, 2.5]], XY)
    for bad in ([{}], [1j], ["a"], [np.nan], [], np.ones((2, 2, 2))):
        np.save(path, np.array(bad))
        with pytest.raises(rf.InputError, match=r"a\.npy"):
            rf.Density(rf.Box([(0, 1)]), path)
    np.save(path, np.ones(100))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(rf.InputError, match="not a whole"):
        read_table(path)
    with pytest.raises(rf.InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")


def test_any_text_gives_finite_values_or_an_input_error(tmp_path):
    generator, read_count = np.random.default_rng(0), 0
    pieces = ["1", "0", "2.5", ",", ",", ";", " ", "\t", "\n", "\n", '"', "x", "#", "-", "e"]
    for _ in range(1500):
        try:
            table = read(tmp_path, "".join(generator.choice(pieces, generator.integers(14))))
        except rf.InputError:
            continue
        read_count += 1
        assert table.values.size
        assert np.isfinite(table.values).all()
        assert table.names is None or len(table.names) == table.values.shape[1]
    assert read_count > 100
