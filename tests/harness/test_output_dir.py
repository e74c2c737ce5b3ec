import errno
import os
from pathlib import Path

import pytest

from fedreg import InputError
from fedreg.harness.jobs import Job
from fedreg.harness.storage import output_dir
from fedreg.results import files
from tests.toys import saved_runs

OUT = Path("out")


def save(destination, *runs):
    destination.save(
        files.SavedResults(OUT, {}, [{"id": None, "label": run} for run in runs], len(runs))
    )


def test_two_commands_cannot_share_a_folder():
    with (
        output_dir.claim(OUT, print),
        pytest.raises(InputError, match="Another fedreg"),
        output_dir.claim(OUT, print),
    ):
        pass


def test_a_full_disk_leaves_the_last_good_results(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with output_dir.claim(OUT, print) as destination:
        save(destination, "first")
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space.*out.\.index"):
            save(destination, "first", "second")
    assert [run["label"] for run in saved_runs(OUT)] == ["first"]
    assert not list(OUT.glob("*.partial"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 2}', "newer fedreg"),
        ('{"mine": 1}', "no fedreg results"),
        ('{"form', "no fedreg"),
    ],
)
def test_a_results_file_that_is_not_ours_is_left_alone(content, message):
    OUT.mkdir()
    (OUT / "results.json").write_text(content)
    with pytest.raises(InputError, match=message), output_dir.claim(OUT, print):
        pass
    assert [path.read_text() for path in OUT.iterdir()] == [content]


def test_a_name_cannot_lead_out_of_the_folder():
    record = {"algorithm": "../../a", "backend": "jax", "task": "t", "seed": 0, "options": {}}
    with output_dir.claim(OUT, print) as destination:
        saved, _, _ = destination.cache.open(record, Job(record).fingerprint, place="")
    assert saved.path.resolve().parent == (OUT / "runs").resolve()
