"""Made-up images in any number."""

import numpy as np

from bench import workloads
from fedreg.protocol import Dataset, DataSpec, Examples, Task


class Images(Task):
    """Noisy copies of ten patterns, in clients of unequal size."""

    holdout = "none"
    population: int = 2000
    rows_each: int = 100
    side: int = 28
    test_rows: int = 0

    def read(self):
        rng, rows = np.random.default_rng(0), self.population * self.rows_each
        shape = self.side, self.side
        y = rng.integers(10, size=rows + self.test_rows, dtype=np.int32)
        x = rng.integers(128, size=(10, *shape), dtype=np.uint8)[y]
        x += rng.integers(128, size=x.shape, dtype=np.uint8)
        train = Examples({"x": x[:rows], "y": y[:rows]}, workloads.owners(rows, self.population))
        test = Examples({"x": x[rows:], "y": y[rows:]}) if self.test_rows else None
        return Dataset(DataSpec(shape, 10), train, test)
