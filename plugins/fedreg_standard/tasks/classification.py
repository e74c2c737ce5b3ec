"""The user's own labelled data."""

from fedreg import InputError
from fedreg.data import read_npz
from fedreg.protocol import Dataset, Task


class Classification(Task):
    """Your own labelled data, from the NPZ file given with --data."""

    def read(self) -> Dataset:
        if self.data is None:
            raise InputError("The task classification needs a file: add --data FILE.npz.")
        if self.data.suffix.lower() in (".csv", ".tsv", ".dat", ".data"):
            raise InputError(
                f"Classification takes an NPZ file. If {self.data} holds ratings, add -t ratings."
            )
        return read_npz(self.data, self.test_data)
