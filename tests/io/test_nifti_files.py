"""NIfTI files, against nibabel."""

import gzip
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import serrate as sr
from scans import DATA

nib = pytest.importorskip("nibabel")

OBLIQUE = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, -0.2, 0.1) * [1.5, -2, 0.7], [10, -20, 30])
TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
EXTENSIONS = (".nii", ".nii.gz", ".hdr", ".hdr.gz")
FOLDERS = [Path(nib.__file__).parent / "tests" / "data", DATA / "nifti"]
OTHERS_FILES = sorted(path for folder in FOLDERS for path in Path(folder).rglob("*") if path.name.endswith(EXTENSIONS))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def voxels(*shape, dtype="int16"):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def write(path="a.nii", data=None, **fields):
    """The fields go into the header as they are, past nibabel's checks."""
    image = nib.Nifti1Image(voxels(3, 4, 5) if data is None else data, OBLIQUE)
    image.set_qform(OBLIQUE, 1)
    contents = image.to_bytes()
    header = nib.Nifti1Header(contents[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    Path(path).write_bytes(header.binaryblock + contents[348:])
    return path


def assert_reads_as_nibabel(path):
    image, x = nib.load(path), sr.load(path)
    data = np.asanyarray(image.dataobj)
    if data.dtype.names:
        data = np.stack([data[colour] for colour in data.dtype.names], -1)
    scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
    data = data.astype(np.float32 if scaled else data.dtype.newbyteorder("="))
    grid = (*data.shape, 1, 1)[:3]
    np.testing.assert_array_equal(x.numpy(), np.moveaxis(data.reshape(*grid, -1), -1, 0), strict=True)
    np.testing.assert_allclose(x.affine, image.affine, atol=1e-6)
    assert (x.meta["path"], x.meta["source_shape"]) == (str(path), grid)
    assert np.array_equal(x.meta["source_affine"], x.affine)


@pytest.mark.filterwarnings("ignore:.*disagree")
@pytest.mark.parametrize("path", OTHERS_FILES, ids=lambda path: path.name)
def test_other_peoples_files_read_as_in_nibabel_or_are_refused_by_name(path):
    image = nib.load(path)
    if isinstance(image, nib.Cifti2Image):
        refusal = "CIFTI"
    elif not isinstance(image, nib.Nifti1Pair):
        refusal = "Analyze"
    elif not Path(image.file_map["image"].filename).exists():
        refusal = "img.* is missing"
    else:
        refusal = "complex" if image.get_data_dtype().kind == "c" else None
    if refusal is None:
        assert_reads_as_nibabel(path)
    else:
        with pytest.raises(ValueError, match=refusal):
            sr.load(path)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_every_type_byte_order_and_version_is_read_and_written(dtype, order, kind):
    data = voxels(3, 4, 5, dtype=dtype)
    nib.save(kind(data, OBLIQUE, kind.header_class(endianness=order), dtype=dtype), "a.nii.gz")
    assert_reads_as_nibabel("a.nii.gz")
    sr.save("b.nii", sr.load("a.nii.gz"))
    saved = nib.load("b.nii")
    assert type(saved) is kind
    np.testing.assert_array_equal(np.asarray(saved.dataobj), data, strict=True)
    np.testing.assert_allclose([saved.get_sform(), saved.get_qform()], [OBLIQUE, OBLIQUE], atol=1e-5)


@pytest.mark.parametrize("shape", [(3,), (3, 4), (3, 4, 5, 2), (3, 4, 5, 1, 3), (3, 4, 5, 2, 3), (3, 4, 5, 2, 1, 1)])
def test_further_axes_become_channels(shape):
    assert_reads_as_nibabel(write(data=voxels(*shape)))
    assert_reads_as_nibabel(write(data=voxels(*shape), sform_code=0, qform_code=0))


@pytest.mark.parametrize(
    "fields",
    [
        {"scl_slope": 0.1, "scl_inter": -3},
        {"scl_slope": 1, "scl_inter": 1024},
        {"scl_slope": 0, "scl_inter": 5},
        {"scl_slope": np.nan, "scl_inter": np.nan},
        {"sform_code": 0},
        {"sform_code": 77},
        {"sform_code": 0, "pixdim": [0, -2, 0, 3, 1, 1, 1, 1]},
        {"sform_code": 0, "quatern_b": 0, "quatern_c": 0.7071067, "quatern_d": 0.7071068},
        {"dim": [3, 3, 4, 5, 0, 0, 0, 0]},
        {"bitpix": 8},
    ],
    ids=str,
)
def test_odd_headers_read_as_in_nibabel(fields):
    assert_reads_as_nibabel(write(**fields))


@pytest.mark.parametrize("part", [0.707107, 0.7072, 0.71])
def test_a_half_turn_whose_quaternion_is_rounded_up_is_a_half_turn(part):
    x = sr.load(write(sform_code=0, quatern_b=part, quatern_c=0, quatern_d=part, pixdim=[1] * 8))
    np.testing.assert_allclose(x.affine[:3, :3], [[0, 0, 1], [0, -1, 0], [1, 0, 0]], atol=1e-9)


def test_an_sform_of_zeros_gives_way_to_the_qform():
    x = sr.load(write(srow_x=0, srow_y=0, srow_z=0))
    sr.save("b.nii", x)
    np.testing.assert_allclose([x.affine, nib.load("b.nii").affine], [OBLIQUE, OBLIQUE], atol=1e-5)


def test_a_fourth_length_of_zero_counts_as_one():
    assert np.array_equal(sr.load(write(dim=[4, 3, 4, 5, 0, 0, 0, 0]))[0], voxels(3, 4, 5))


def test_nan_and_infinity_survive():
    assert_reads_as_nibabel(write(data=np.array([[[np.nan, np.inf, -np.inf]]], np.float32)))


@pytest.mark.parametrize(("unit", "millimetres"), [(1, 1e3), (2, 1), (3 + 8, 1e-3)])
def test_the_affine_is_in_millimetres(unit, millimetres):
    np.testing.assert_allclose(sr.load(write(xyzt_units=unit)).affine[:3], OBLIQUE[:3] * millimetres, rtol=1e-6)


def test_forms_that_disagree_give_a_warning_and_the_sform():
    with pytest.warns(UserWarning, match="a.nii.*disagree"):
        assert_reads_as_nibabel(write(qoffset_x=11))


@pytest.mark.parametrize("name", ["a.NII", "a.Nii.Gz", "a.hdr", "a.IMG", "a.Hdr.gz", "a.img.gz"])
def test_any_name_round_trips(name):
    x = sr.asarray(voxels(2, 3, 4, 5), affine=OBLIQUE)
    sr.save(name, x)
    for path in os.listdir():
        assert np.array_equal(sr.load(path), x)
        os.link(path, "b" + path[1:].lower())
    assert_reads_as_nibabel("b" + name[1:].lower())


def test_a_pair_may_differ_in_case_and_packing_but_takes_no_other_pairs_file():
    x = sr.asarray(voxels(1, 3, 4, 5), affine=OBLIQUE)
    sr.save("a.hdr", x)
    Path("a.IMG.gz").write_bytes(gzip.compress(Path("a.img").read_bytes()))
    os.remove("a.img")
    assert np.array_equal(sr.load("a.hdr"), x)
    Path("a.hdr.gz").touch()
    with pytest.raises(ValueError, match='"a.img", is missing'):
        sr.load("a.hdr")
    with pytest.raises(FileNotFoundError):
        sr.load("a.img")


def test_gzip_files_of_several_members_and_with_padding_are_read():
    contents = Path(write(data=np.zeros((40, 40, 40), np.float32))).read_bytes()
    Path("b.nii.gz").write_bytes(gzip.compress(contents[:100]) + gzip.compress(contents[100:]) + bytes(9))
    assert_reads_as_nibabel("b.nii.gz")


def test_a_loaded_scan_is_writable_and_independent_of_its_file():
    x = sr.load(write())
    x[0, 0, 0, 0] = 101
    assert sr.load("a.nii").max() < 101


@pytest.mark.parametrize("codes", [(1, 4), (0, 4), (1, 0), (3, 3)])
def test_saving_keeps_the_codes_and_the_time_step(codes):
    pixdim = [-1, 1.5, 2, 0.7, 2.5, 1, 1, 1]
    x = sr.load(write(data=voxels(3, 4, 5, 2), qform_code=codes[0], sform_code=codes[1], pixdim=pixdim, xyzt_units=18))
    sr.save("b.nii", x[:, 1:] * 2)
    header = nib.load("b.nii").header
    assert (header["qform_code"], header["sform_code"]) == codes
    assert (header.get_zooms()[3], header.get_xyzt_units()) == (2.5, ("mm", "msec"))
    np.testing.assert_allclose(header.get_best_affine(), x[:, 1:].affine, atol=1e-5)


@pytest.mark.parametrize("qform_code", [0, 1])
def test_an_affine_that_the_sources_codes_cannot_hold_is_still_saved(qform_code):
    x = sr.load(write(sform_code=0, qform_code=qform_code))
    x.affine = OBLIQUE @ [[1, 0.4, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    sr.save("b.nii", x)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(sr.load("b.nii").affine, x.affine, atol=1e-5)


def test_views_other_types_and_long_axes_are_saved():
    x = sr.asarray(voxels(2, 3, 4, 5), affine=OBLIQUE)
    long = sr.asarray(voxels(1, 40000, 1, 1), affine=OBLIQUE)
    for given, expected in [
        (x[0], x[:1]),
        (x[None], x),
        (x.permute(1, 2, 3, 0), x),
        (x[..., 2], x[..., 2:3]),
        (x > 50, (x > 50).astype("uint8")),
        (x.astype("float16"), x.astype("float32")),
        (long, long),
    ]:
        sr.save("a.nii", given)
        assert_reads_as_nibabel("a.nii")
        np.testing.assert_array_equal(sr.load("a.nii").numpy(), expected.numpy(), strict=True)
        np.testing.assert_allclose(sr.load("a.nii").affine, expected.affine, atol=1e-5)


def test_a_tensor_without_geometry_is_saved_without_forms_and_with_a_warning():
    with pytest.warns(UserWarning, match="no affine"):
        sr.save("a.nii", voxels(3, 4, 5))
    header = nib.load("a.nii").header
    assert (header["qform_code"], header["sform_code"], header.get_data_shape()) == (0, 0, (3, 4, 5))


def test_what_is_not_one_scan_is_not_saved():
    x = sr.asarray(voxels(2, 3, 4, 5), affine=OBLIQUE)
    for given, message in [
        (sr.stack([x, x]), "one scan"),
        (sr.stack([x, x[:, 1:]]), "ragged"),
        (sr.stack([x[0], x[0].flip(0)]), "several grids"),
        (x[:, :0], "empty"),
        ({"x": x}, "one tensor"),
    ]:
        with pytest.raises(ValueError, match=message):
            sr.save("a.hdr", given)
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]}, "cut off"),
        ({"dim": [5, 32000, 32000, 32000, 32000, 32000, 1, 1]}, "overflow|large"),
        ({"dim": [3, 3, -4, 5, 1, 1, 1, 1]}, "at least 1"),
        ({"dim": [9, 3, 4, 5, 1, 1, 1, 1]}, "1 to 7 axes"),
        ({"dim": [6, 3, 4, 1, 1, 1, 5, 1]}, "at most 5 axes"),
        ({"datatype": 32}, "complex"),
        ({"datatype": 999}, "999"),
        ({"vox_offset": 100}, "byte 352"),
        ({"vox_offset": np.nan}, "byte 352"),
        ({"vox_offset": 1e9}, "cut off"),
        ({"magic": b"abc"}, "mark"),
        ({"magic": b"ni1", "vox_offset": 0}, "header of a pair"),
        ({"srow_x": [np.nan, 0, 0, 0]}, "finite"),
        ({"sform_code": 0, "quatern_b": 2}, "quaternion"),
        ({"scl_slope": 2, "scl_inter": np.inf}, "intercept"),
    ],
    ids=str,
)
def test_a_damaged_header_is_refused_by_name(fields, message):
    with pytest.raises(ValueError, match=f"a.nii.*({message})"):
        sr.load(write(**fields))


def test_cut_off_and_mislabelled_files_are_refused():
    plain = Path(write()).read_bytes()
    packed = gzip.compress(plain)
    cases = [("b.nii", plain[:size], "cut off") for size in (4, 347, 350, len(plain) - 1)]
    cases += [("b.nii.gz", packed[:size], "cut off") for size in range(2, len(packed), 7)]
    cases += [
        ("b.nii", b"", "empty"),
        ("b.nii", b"<html>", "not a NIfTI"),
        ("b.nii", packed, "is gzipped"),
        ("b.nii.gz", plain, "not gzipped"),
        ("b.nii.gz", packed[:-8] + bytes(4) + packed[-4:], "damaged"),
    ]
    for name, contents, message in cases:
        Path(name).write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            sr.load(name)


@pytest.mark.filterwarnings("ignore:.*disagree")
def test_random_damage_to_a_header_gives_a_tensor_or_a_value_error():
    rng = np.random.default_rng(0)
    sound = np.frombuffer(Path(write()).read_bytes(), np.uint8)
    refused = 0
    for _ in range(1000):
        damaged = sound.copy()
        damaged[rng.integers(40, 330, 6)] = rng.choice([0, 127, 128, 255, 7], 6)
        Path("b.nii").write_bytes(damaged)
        try:
            sr.save("c.nii", sr.load("b.nii"))
        except ValueError:
            refused += 1
    assert 0 < refused < 1000


def test_an_affine_beyond_float32_is_saved_as_nifti_2(tmp_path):
    x = sr.asarray(np.ones((1, 2, 2, 2), np.uint8), affine=np.diag([1e60, 1, 1, 1]))
    sr.save(tmp_path / "far.nii", x)
    np.testing.assert_array_equal(sr.load(tmp_path / "far.nii").affine, x.affine)
