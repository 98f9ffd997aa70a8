"""Images and arrays of pixels as functions of position."""

import numpy as np
import pytest
from commands import FLOW, write_case
from PIL import Image

import rhoflow as rf
from rhoflow.core.quadrature import lattice
from rhoflow.fields import pixels
from rhoflow.fields.field import as_field

BOX = rf.Box([(1, 4), (0, 1)])
GREY = np.random.default_rng(0).integers(256, size=(8, 12), dtype=np.uint8)
ROWS, COLUMNS = lattice([np.arange(8), np.arange(12)]).astype(int).T
CENTRES = np.column_stack([1 + (COLUMNS + 0.5) / 4, 1 - (ROWS + 0.5) / 8])
SHOWN = GREY[ROWS, COLUMNS] / 255


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "L"), ("a.PNG", "RGB"), ("a.png", "LA"), ("a.gif", "P"), ("a.tif", "CMYK")],
)
def test_an_image_is_its_brightness_upright_over_the_box(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    field = as_field(str(tmp_path / name), BOX, "f")
    assert field(CENTRES) == pytest.approx(SHOWN)
    assert field.spacing.tolist() == [1 / 4, 1 / 8]
    assert rf.Density(BOX, tmp_path / name, h=1 / 16).mass == pytest.approx(3 * SHOWN.mean())


def test_depth_colour_transparency_and_a_cameras_rotation(tmp_path):
    path, exif = tmp_path / "a.png", Image.Exif()
    Image.fromarray(GREY.astype(np.uint16) * 257).save(path)
    assert as_field(path, BOX, "f")(CENTRES) == pytest.approx(SHOWN)
    Image.new("RGBA", (1, 1), (0, 255, 0, 51)).save(path)
    assert as_field(path, BOX, "f")(CENTRES) == pytest.approx(0.587 / 5)
    exif[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)
    assert as_field(path, BOX, "f")(CENTRES) == pytest.approx(SHOWN)


def test_arrays_and_files_of_pixels_keep_their_units(tmp_path):
    np.save(tmp_path / "a.npy", GREY)
    np.savetxt(tmp_path / "a.csv", GREY, delimiter=",")
    for source in GREY, np.dstack([GREY] * 3), tmp_path / "a.npy", tmp_path / "a.csv":
        assert as_field(source, BOX, "f")(CENTRES) == pytest.approx(255 * SHOWN)
    corners = np.array([[1.0, 1], [4, 1], [1, 0], [4, 0]])
    assert as_field(np.array([[1, 2], [3, 4]]), BOX, "f")(corners).tolist() == [1, 2, 3, 4]


def test_bad_images_are_refused(tmp_path, monkeypatch):
    path, image = tmp_path / "a.png", Image.fromarray(GREY)
    image.save(path)
    with pytest.raises(rf.InputError, match="needs a 2D domain"):
        rf.Density(rf.Box([(0, 1)]), path)
    for content in path.read_bytes()[:90], b"%!PS-Adobe-3.0 EPSF-3.0\n":
        path.write_bytes(content)
        with pytest.raises(rf.InputError, match=r"a\.png: it cannot be read"):
            rf.Density(BOX, path)
    image.save(path, save_all=True, append_images=[image.rotate(180)])
    with pytest.raises(rf.InputError, match="several frames"):
        rf.Density(BOX, path)
    monkeypatch.setattr(pixels, "MAX_PIXELS", 95)
    with pytest.raises(rf.InputError, match="96 pixels"):
        rf.Density(BOX, path)


def test_a_case_takes_images_and_keeps_them(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    settings = ["domain.box=[[1, 4], [0, 1]]", "domain.h=0.0625", "time.save=[1e-4]"]
    settings += ["initial.density=a.png", "energy.potential=a.png"]
    case = write_case(tmp_path, FLOW.partition("[sgd]")[0])
    rf.run(case, tmp_path / "out", settings=settings)
    (tmp_path / "a.png").unlink()
    pde = rf.load(tmp_path / "out").pde
    assert pde.diagnostics["mass"] == pytest.approx(3 * SHOWN.mean(), rel=1e-3)
    assert pde.problem.flow.potentials[0](CENTRES) == pytest.approx(SHOWN)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_an_image_stored_on_its_side_stands_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation: turn it clockwise
    Image.fromarray(np.rot90(GREY)).save(tmp_path / name, exif=exif)
    assert as_field(tmp_path / name, BOX, "f")(CENTRES) == pytest.approx(SHOWN)


def test_coordinates_along_the_edges_of_a_matrix_are_not_taken_for_pixels(tmp_path):
    x, y = np.linspace(1, 4, 12), np.linspace(1, 0, 8)[:, None]
    matrix = np.block([[0, x], [y, GREY]])
    for layout in matrix, matrix.T:
        np.savetxt(tmp_path / "a.txt", layout)
        with pytest.raises(rf.InputError, match="coordinates or pixels"):
            as_field(tmp_path / "a.txt", BOX, "f")
    np.savetxt(tmp_path / "a.txt", x + y)
    assert as_field(tmp_path / "a.txt", BOX, "f")(CENTRES) == pytest.approx((x + y).ravel())
