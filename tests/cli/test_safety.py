"""A command loses nothing, obeys no escape code, and stops cleanly."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fedreg
from fedreg.cli import stopping
from fedreg.printing import printable
from fedreg.results import files
from tests.helpers import ROOT
from tests.toys import saved_runs, small_npz

BENCH = "bench -a fedavg -b numpy --rounds 2 --set model=linear --data small.npz --out o".split()


def cut_short(file):
    file.write_bytes(content := file.read_bytes()[:700])
    return content


@pytest.mark.usefixtures("numpy_backend")
def test_cut_results_are_rebuilt_and_nothing_is_trained_again(cli):
    small_npz()
    cli(*BENCH, "-a", "gan", "--tune", "client_lr=0.1,0.2")
    whole, table = files.load(Path("o")), cli("report", "o", "--format", "csv").stdout
    assert [len(whole.trials), *(run["status"] for run in whole.runs)] == [2, "ok", "skipped"]
    content = cut_short(Path("o/results.json"))
    done = cli("report", "o", "--format", "csv")
    assert (done.stdout, "rebuilt from the saved runs" in done.stderr) == (table, True)
    with pytest.warns(UserWarning, match="rebuilt"):
        assert files.load(Path("o/results.json")) == whole

    rate = whole.runs[0]["options"]["client_lr"]
    done = cli(*BENCH, "--set", f"client_lr={rate}")
    assert "Reused 1 of the 1 runs" in done.stderr
    assert Path("o/results.json.damaged-1").read_bytes() == content
    assert files.load(Path("o/results-1.json")) == whole

    Path("o/results.json").unlink()
    assert len(files.load(Path("o"), print).runs) == 1
    cut_short(Path("o/runs", whole.runs[0]["id"], "run.json"))
    assert "lacks 1 run(s)" in cli("report", "o", "--format", "csv").stderr


def test_cut_results_of_release_1_are_rebuilt_by_the_same_bench(cli):
    shutil.copytree(ROOT / "tests/release1/format-1", "old")
    (before,) = saved_runs("old")
    cut_short(Path("old/results.json"))
    assert "run the same fedreg bench again" in cli("report", "old").stderr
    (after,) = fedreg.bench(study="old/study.toml", out="old", reuse="any-code").runs
    assert (after["id"], after["timing"]) == (before["id"], before["timing"])


def test_out_cannot_overwrite_results_runs_or_input(cli):
    for name in ("o", "other"):
        shutil.copytree(ROOT / "tests/release1/format-1", name)
    stored = json.loads(Path("o/results.json").read_text())
    stored["runs"][0]["options"] |= {"data": "rows.csv", "test_data": "tests"}
    Path("o/results.json").write_text(json.dumps(stored))
    Path("tests").mkdir()
    for name in ("rows.csv", "tests/a.csv", "table.csv"):
        Path(name).write_text("x,y\n")
    (run,) = Path("o/runs").iterdir()
    Path("link.csv").symlink_to("o/results.json")
    Path("linked").symlink_to(run)
    os.link("rows.csv", "hard.csv")
    shutil.copy("o/results.json", "backup.json")
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    places = "o/results.json other/runs/../results.json o/results-1.json backup.json link.csv"
    places += f" {run}/run.json linked/checkpoint-3.safetensors rows.csv hard.csv tests/a.csv"
    for out in places.split():
        done = cli("report", "o", "--format", "csv", "--out", out)
        assert (done.returncode, "would overwrite" in done.stderr) == (2, True), out
    done = cli("report", "o", "--out", "linked")
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
    assert {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()} == before
    done = cli("report", "o", "--out", "rows.csv", "--force")
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)


@pytest.mark.page
def test_only_what_fedreg_wrote_is_replaced_unless_it_is_forced(cli):
    shutil.copytree(ROOT / "tests/release2", ".", dirs_exist_ok=True)
    Path("site").mkdir()
    commands = {
        "paper.tex": "report folder --out paper.tex",
        "notes.csv": "predict folder --run Asynchronous --data new.csv --out notes.csv",
        "plot.png": "data data.csv --out plot.png",
    }
    for name, command in commands.items():
        Path(name).write_text("mine")
        assert "add --force" in cli(*command.split()).stderr
        assert Path(name).read_text() == "mine"
        assert cli(*command.split(), "--force").returncode == 0
    assert cli("report", "folder", "--out", "paper.tex", "--set", "score=best").returncode == 0
    Path("site/report.html").write_text("mine")
    for command in ("report folder --out site", "bench -a fedavg --out site"):
        assert "didn't write site/report.html" in cli(*command.split()).stderr
    assert [each.read_text() for each in Path("site").iterdir()] == ["mine"]


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("target", ["small.npz", "old/runs/a/samples.png"])
def test_the_datas_picture_cannot_overwrite_them_either(cli, link, target):
    small_npz()
    Path("old/runs/a").mkdir(parents=True)
    Path("old/runs/a/run.json").touch()
    Path("old/runs/a/samples.png").write_text("samples")
    link(target, "picture.png")
    before = Path(target).read_bytes()
    done = cli("data", "small.npz", "--out", "picture.png")
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
    assert Path(target).read_bytes() == before


def test_codes_are_spelt_out_and_other_text_is_kept():
    assert (
        printable("é\t\n\x1b[0m\r\x07\x9b\u202e\udcff")
        == "é\t\n" + r"\x1b[0m\r\x07\x9b\u202e\udcff"
    )


@pytest.mark.usefixtures("numpy_backend")
def test_no_command_prints_an_escape_code(cli):
    code = "\x1b]0;t\x07\x1b[31m"
    rows = [f"{n},{n % 7},{code}{n % 2}" for n in range(60)]
    Path(name := f"d{code}.csv").write_text("\n".join([f"a{code},b,label", *rows]))
    source = "import fedreg\n@fedreg.register('p')\nclass P(fedreg.protocol.StreamingAggregator):\n"
    Path(plugin := f"p{code}.py").write_text(f"{source}    {code!r}")
    Path("s.toml").write_text(f"[[entry]]\nalgorithm = 'fedavg'\nlabel = {json.dumps(code)}")
    bench = ["bench", "s.toml", *BENCH[3:9], "--data", name, "--out", f"o{code}"]
    commands = [
        ["data", name],
        ["data", name, "--set", "label_column=zzz"],
        ["list", "--plugin", plugin],
        ["show", "p", "--plugin", plugin],
        bench,
        *(["report", f"o{code}", "--format", each] for each in ("text", "md")),
        ["report", f"absent{code}"],
    ]
    for command in commands:
        done = cli(*command)
        shown = done.stdout + done.stderr
        assert ("\x1b" in shown, "\x07" in shown, r"\x1b" in shown) == (False, False, True), command


@pytest.mark.parametrize("start", ["from fedreg.cli import main; main()", "import fedreg.__main__"])
def test_ctrl_c_while_the_command_loads_is_a_clean_stop(start):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] in ("numpy", "typer"):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
{start}
"""
    done = subprocess.run([sys.executable, "-c", script, "list"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Stopped.\n")


def test_a_stop_survives_a_library_and_an_ignored_signal_stays_ignored():
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with pytest.raises(KeyboardInterrupt), stopping.cleanly():
            assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
            try:
                signal.raise_signal(signal.SIGTERM)
            except KeyboardInterrupt:
                raise ImportError from None
    finally:
        signal.signal(signal.SIGINT, previous)
