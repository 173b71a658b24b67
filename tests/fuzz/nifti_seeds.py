"""Scans from nibabel, each after the byte that tells nifti_fuzzer.cpp how to lay it out."""

import gzip
import itertools
from pathlib import Path

import nibabel as nib
from test_nifti_files import OBLIQUE, TYPES, voxels

SHAPES = [(2, 3, 2), (3,), (2, 1, 2, 2), (1, 2, 1, 2, 2)]
PAIRED, BY_VOXELS, NAMED_GZ, PACKED_HERE, IN_TWO_MEMBERS = 1, 2, 4, 8, 16
PACKED = NAMED_GZ | PACKED_HERE
LAYOUTS = [0, NAMED_GZ, PACKED, PACKED | IN_TWO_MEMBERS, PAIRED, PAIRED | BY_VOXELS, PAIRED | PACKED]


def write(folder: Path) -> None:
    kinds = [(nib.Nifti1Image, nib.Nifti1Pair), (nib.Nifti2Image, nib.Nifti2Pair)]
    for number, (kind, order, layout) in enumerate(itertools.product(kinds, "<>", LAYOUTS)):
        make, dtype = kind[layout & PAIRED], TYPES[number % len(TYPES)]
        data = voxels(*SHAPES[number % len(SHAPES)], dtype=dtype)
        image = make(data, OBLIQUE, make.header_class(endianness=order), dtype=dtype)
        image.set_qform(OBLIQUE, number % 2)
        image.set_sform(OBLIQUE, number % 3)
        image.update_header()
        image.header.set_slope_inter(*((2, 1) if number % 5 == 0 else (1, 0)))
        gap = b"" if layout & PAIRED else bytes(4)
        contents = image.header.binaryblock + gap + data.astype(image.get_data_dtype()).tobytes("F")
        if layout == NAMED_GZ:
            contents = gzip.compress(contents, mtime=0)
        (folder / str(number)).write_bytes(bytes([layout]) + contents)
