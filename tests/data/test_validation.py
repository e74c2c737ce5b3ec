import numpy as np
import pytest

import fedreg
from fedreg.data.splits import checked
from fedreg.protocol import Dataset, DataSpec, Examples
from tests.toys import examples, task_of


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (examples([1, 2], [1, 2]), "y must be whole numbers from 0 to 1"),
        (examples([1, 2], [1]), "one length"),
        (examples([1, 2], clients=[0]), "one length"),
        (examples([[1, 2]]), r"shape \(2,\)"),
        (Examples({"x": np.ones((2, 1))}), "same columns"),
    ],
)
def test_a_task_whose_data_contradicts_itself_is_named(test, message):
    with pytest.raises(fedreg.PartError, match=f"the task Given.*{message}"):
        fedreg.get("fedavg").build(task_of(examples([1, 2]), test))


def test_columns_become_32_bit():
    train = Examples({"x": np.ones((2, 1)), "y": np.ones(2, np.uint8), "id": np.arange(2)})
    columns = checked(Dataset(DataSpec((1,), 2), train)).train.columns
    assert [column.dtype for column in columns.values()] == [np.float32, np.int32, np.int32]
