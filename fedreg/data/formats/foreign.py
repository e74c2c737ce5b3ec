"""The formats that fedreg doesn't read, and how to turn each into one that it does."""

import re
from pathlib import Path
from typing import NamedTuple

from fedreg.errors import InputError

LFS_POINTER = b"version https://git-lfs"


class _Format(NamedTuple):
    name: str
    start: bytes = b""
    suffixes: str = ""
    advice: str = "Save the data as CSV, Parquet or NPZ."


def _as_npz(module: str, load: str, x: str = 'd["x"]', y: str = 'd["y"]') -> str:
    return (
        "These lines make an NPZ of it, with your own names for the examples and the labels:\n"
        f"  import numpy as np{module and f', {module}'}\n"
        f"  d = {load}\n"
        f'  np.savez("data.npz", x_train={x}, y_train={y})'
    )


def _as_csv(load: str) -> str:
    return (
        f'These lines make a CSV of it:\n  import pandas\n  {load}.to_csv("data.csv", index=False)'
    )


_UNPACK = "Unpack it, and name the folder or the file inside."
_FORMATS = (
    _Format("a Git LFS pointer", LFS_POINTER, advice="Fetch the real file with: git lfs pull"),
    _Format(
        "a MATLAB 7.3 (.mat) file",
        rb"MATLAB 7\.3",
        advice=_as_npz("h5py", "h5py.File(PATH)", 'd["x"][()].T', 'np.ravel(d["y"])'),
    ),
    _Format(
        "a MATLAB (.mat) file",
        rb"MATLAB \d\.\d MAT",
        advice=_as_npz("scipy.io", "scipy.io.loadmat(PATH)", y='np.ravel(d["y"])'),
    ),
    _Format("an HDF5 file", rb"\x89HDF", advice=_as_npz("h5py", "h5py.File(PATH)")),
    _Format(
        "a .npy file, which holds one array only",
        rb"\x93NUMPY",
        advice=_as_npz("", "np.load(PATH)", "d", 'np.load("y.npy")'),
    ),
    _Format("a PyTorch file", suffixes=".pt .pth", advice=_as_npz("torch", "torch.load(PATH)")),
    _Format(
        "a pickle, which can run any code as it is loaded",
        rb"\x80[\x02-\x05]",
        ".pkl .pickle",
        _as_npz("pickle", 'pickle.load(open(PATH, "rb"), encoding="latin1")'),
    ),
    _Format(
        "an Excel or OpenDocument workbook",
        rb"\xd0\xcf\x11\xe0",
        ".xlsx .xlsm .ods",
        "Save the sheet as CSV.",
    ),
    _Format("a zip archive", rb"PK\x03\x04", advice=f"{_UNPACK} An NPZ file must end in .npz."),
    _Format("an archive", rb"(?s).{257}ustar|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", advice=_UNPACK),
    _Format("a Stata file", suffixes=".dta", advice=_as_csv("pandas.read_stata(PATH)")),
    _Format("a SAS file", suffixes=".sas7bdat .xpt", advice=_as_csv("pandas.read_sas(PATH)")),
    _Format("an SPSS file", suffixes=".sav", advice=_as_csv("pandas.read_spss(PATH)")),
    _Format("an R data file", suffixes=".rds .rda .rdata", advice="Save it with write.csv."),
    _Format("an ARFF file", rb"(?i)(%.*\n|\s)*@relation", ".arff"),
    _Format("a TFRecord file", suffixes=".tfrecord .tfrecords"),
    _Format("an Avro or ORC file", suffixes=".avro .orc"),
    _Format("a medical image", suffixes=".nii .dcm"),
    _Format("a sound file", suffixes=".wav .mp3 .flac"),
    _Format("a file of weights", suffixes=".safetensors", advice="Give it to init, not to --data."),
)
_DOCUMENTS = (
    _Format(
        "a JSON array, where JSON Lines are needed",
        rb"(\xef\xbb\xbf)?\s*\[\s*[\[{]",
        advice=_as_csv("pandas.read_json(PATH)"),
    ),
    _Format("a web page or an XML file", rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)"),
    _Format("a PDF document", rb"%PDF-"),
)
"""In a folder, these are seldom the data."""


def refuse(file: Path, start: bytes, suffix: str) -> None:
    """Raise an error that names the file's format, if it is one of these."""
    if format := _first((*_FORMATS, *_DOCUMENTS), start, suffix):
        advice = format.advice.replace("PATH", repr(str(file)))
        raise InputError(f"{file} is {format.name}. fedreg doesn't read it. {advice}")


def data_format(start: bytes, suffix: str) -> str | None:
    """Return the name of a file's format, if it is one of these that holds data."""
    format = _first(_FORMATS, start, suffix)
    return format.name if format else None


def _first(formats: tuple[_Format, ...], start: bytes, suffix: str) -> _Format | None:
    for each in formats:
        if (each.start and re.match(each.start, start)) or suffix in each.suffixes.split():
            return each
    return None
