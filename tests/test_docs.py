"""The manual's examples run as they are written."""

import json
import math
import re
import runpy
import shlex
from pathlib import Path

import pytest
from PIL import Image

from fedreg.data.devices_file import read_devices
from fedreg_standard.tasks.fashion_mnist import DEBIAN_COPY
from tests.data.reading import write
from tests.helpers import ROOT, blocks, compiled
from tests.toys import assert_matches, reference, saved_runs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PORTABLE = [
    "tutorials/aggregator",
    "tutorials/client-update",
    "how-to/personal",
    "reference/metrics",
]


def run_last_command(cli, page):
    _, *arguments = shlex.split(blocks(page, "sh")[-1].splitlines()[-1])
    assert cli(*arguments, "-b", "torch", "--rounds", 5).returncode == 0
    return saved_runs()


@pytest.mark.slow
def test_the_python_examples(capsys):
    for code in blocks("docs/how-to/python.md", "python"):
        exec(code, {})
    printed = capsys.readouterr().out
    assert "client_lr=0.05" in printed
    assert printed.endswith("(64, 200)\n")


@pytest.mark.slow
def test_the_own_data_examples(cli):
    exec("".join(blocks("docs/how-to/own-data.md", "python")), {})
    (run,) = run_last_command(cli, "docs/how-to/own-data.md")
    assert (run["data"]["clients"], run["data"]["test_examples"]) == (25, 200)


@pytest.mark.slow
def test_the_own_data_examples_of_folders(cli):
    for site in "abcd":
        rows = (f"{40 + 7 * n % 20}.5,{'?' if n % 9 == 0 else n % 5},{n % 2}\n" for n in range(20))
        write(f"heart/processed.{site}.data", "".join(rows))
    for n in range(30):
        folder = Path("photos", "pqr"[n % 3], ("cat", "dog")[n % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + n, 20), (8 * n, 0, 0)).save(f"{folder}/{n}.jpg")
    found = []
    for line in blocks("docs/how-to/own-data.md", "sh")[1:3]:
        assert cli(*shlex.split(line)[1:], "-b", "torch", "--rounds", 2).returncode == 0
        found += [(run["data"]["clients"], run["data"]["test_examples"]) for run in saved_runs()]
    assert found == [(4, 16), (3, 6)]


@pytest.mark.slow
@pytest.mark.page
def test_the_readmes_two_commands_make_a_table_that_compiles_and_a_figure(cli):
    rows = (f"{n % 7},{n % 11},{'ab'[n % 11 > 5]}" for n in range(200))
    Path("data.csv").write_text("\n".join(["client,size,label", *rows]))
    Path("idea.py").write_text(blocks("docs/tutorials/aggregator.md", "python")[0])
    bench, report = (shlex.split(line)[1:] for line in blocks("README.md", "sh")[-2].splitlines())
    assert (cli(*bench, "--rounds", 30).returncode, cli(*report).returncode) == (0, 0)
    assert Path("fedreg-results/figures/classification-rounds.pdf").read_bytes()[:4] == b"%PDF"
    assert re.search(r"geomedian +jax +1\.0000 .* 3/3", compiled(Path("table.tex").read_text()))


@pytest.mark.slow
def test_the_study_file_is_tuned_on_validation_data_and_scored_on_test_data(cli):
    Path("study.toml").write_text(blocks("docs/how-to/studies.md", "toml")[0])
    smaller = "--rounds 6 --seeds 1 --set alpha=1 --set model=linear --tune client_lr=1e38,0,0.3"
    done = cli("bench", "study.toml", *smaller.split())
    assert done.returncode == 0
    for run in saved_runs():
        assert (run["options"]["client_lr"], run["data"]["test_examples"]) == (0.3, 359)
        assert [trial["ok"] for trial in run["tuning"]["trials"]] == [0, 1, 1]
    trials = json.loads(Path("fedreg-results/results.json").read_text())["trials"]
    assert [(t["data"]["train_examples"], t["data"]["test_examples"]) for t in trials] == [
        (1150, 288)
    ] * 6
    assert "With momentum: fedavg, server_momentum=0.9." in done.stdout
    assert "Tuning FedAvg: 1 of 1 seed(s) diverged or failed at client_lr=1e38." in done.stdout


def follow_tutorial(cli, page, file, rounds, *flags):
    """Save the page's file, and run its bench for fewer rounds."""
    Path(file).write_text(blocks(page, "python")[0])
    bench = shlex.split(blocks(page, "sh")[0].splitlines()[1])[1:]
    done = cli(*bench, "--rounds", rounds, *flags)
    return saved_runs(), " ".join(done.stdout.split())


@pytest.mark.slow
def test_the_aggregator_tutorial(cli, capfd):
    page = "docs/tutorials/aggregator.md"
    code, notebook = blocks(page, "python")
    assert len(code.splitlines()) <= 20  # As the README says.
    assert set(re.findall(r"^\s*(?:from|import) (\w+)", code, re.M)) == {"fedreg"}
    runs, table = follow_tutorial(cli, page, "idea.py", 20)
    assert [run["status"] for run in runs] == ["ok"] * 2 + ["diverged"] * 2 + ["ok"] * 8
    attacked = {
        (run["aggregator"], run["backend"]): run["metrics"]["accuracy"] for run in runs[-2:]
    }
    assert attacked["geomedian", "jax"] > 0.6
    assert attacked["geomedian", "tf"] == pytest.approx(attacked["geomedian", "jax"], abs=0.02)
    assert "Weighted by client: mean. Unweighted: median, geomedian." in table
    exec(code + notebook, {"__name__": "a_notebook"})
    assert "fedavg geomedian" in capfd.readouterr().out


@pytest.mark.slow
def test_the_client_tutorial(cli):
    page = "docs/tutorials/client-update.md"
    runs, _ = follow_tutorial(cli, page, "sam.py", 3, "--set", "client_lr=0.1")
    fedavg, _, _, plain, sharp = (run["metrics"]["loss"] for run in runs)
    assert plain == pytest.approx(fedavg, abs=1e-5)
    assert sharp != pytest.approx(fedavg, abs=1e-3)


@pytest.mark.slow
def test_the_tutorials_stateful_client(cli):
    Path("both.py").write_text("\n".join(blocks("docs/tutorials/client-update.md", "python")))
    done = cli("check", "smooth-client", "--plugin", "both.py", "-b", "torch")
    assert done.returncode == 0
    assert {"state", "learning"} <= set(re.findall(r"(\w+) +ok", done.stdout))


@pytest.mark.slow
def test_the_own_model_example(cli):
    one_size = "--set", "drop_last=true"  # With batch norm, each size is compiled apart.
    runs, _ = follow_tutorial(cli, "docs/how-to/own-model.md", "my_models.py", 15, *one_size)
    assert [run["backend"] for run in runs] == ["jax", "tf"]
    assert min(run["metrics"]["accuracy"] for run in runs) > 0.8


@pytest.mark.slow
def test_the_readmes_pytorch_model_and_a_folder_of_images_become_a_table(cli):
    for n in range(60):
        (folder := Path("photos", ("cat", "dog")[n % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + n, 20), (200 * (n % 2), 0, n)).save(f"{folder}/{n}.jpg")
    Path("net.py").write_text(blocks("README.md", "python")[0])
    done = cli(*shlex.split(blocks("README.md", "sh")[-1])[1:], "--rounds", 10)
    assert re.search(r"fedavg +torch +1\.0000 .* 3/3", done.stdout), done.stdout + done.stderr


@pytest.mark.slow
def test_the_guide_to_the_clock(cli):
    (command,), (devices,) = (blocks("docs/how-to/time.md", each) for each in ("sh", "csv"))
    done = cli(*shlex.split(command)[1:], "--rounds", 10, "--set", "model=linear")
    assert "of the clients missed the deadline" in done.stdout
    plain, hurried, *_ = (run["history"][-1]["simulated_s"] for run in saved_runs())
    assert hurried <= 10 * 2 < plain
    write("devices.csv", devices)
    assert read_devices(Path("devices.csv"), "012")["up_mbps"].tolist() == [10, 1.5, math.inf]


@pytest.mark.slow
def test_texts_are_classified_and_new_ones_predicted_and_the_table_has_the_bigram_model(cli):
    rows = (
        f"it was {('dull', 'fine')[n % 2]} {'so ' * (n % 3)},{'no yes'.split()[n % 2]}"
        for n in range(60)
    )
    write("reviews.csv", "\n".join(["text,label", *rows]))
    write("new.csv", 'text\n"Fine, it was"\nso dull\n')
    small = "-b torch --rounds 8 --set clients=2 --set partition=iid --set width=16".split()
    bench, predict = (
        shlex.split(x)[1:] for x in blocks("docs/how-to/text.md", "sh")[-1].splitlines()
    )
    assert (cli(*bench, *small).returncode, cli(*predict).returncode) == (0, 0)
    assert re.findall(r"^\w+", Path("predictions.csv").read_text(), re.M)[1:] == ["yes", "no"]
    write("new.csv", "fine, really\ndull, really\n")
    assert "cut at a comma" in cli(*predict, "--set", "header=false").stderr
    table = cli(*bench, *small, "--set", "label_column=none", "--debug").stdout
    assert re.search("accuracy +bigram_accuracy +perplexity +bigram_perplexity", table)
    assert "a label for each token" in cli(*predict).stderr


@pytest.mark.slow
def test_the_lora_example_sends_only_adapters_and_head(cli):
    import transformers

    words = "[PAD] [UNK] [CLS] [SEP] [MASK] my card is lost late".split()
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained("tiny")
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(words), hidden_size=16, **sizes)
    transformers.BertModel(config).save_pretrained("tiny")
    source = (ROOT / "examples/lora.py").read_text()
    write("examples/lora.py", re.sub("ENCODER = .*", 'ENCODER = "tiny"', source))
    rows = "text,category\n" + "my card is lost,lost\ncard is late,late\n" * 30
    write("banking77/train.csv", rows)
    done = cli(
        *shlex.split(blocks("docs/how-to/fine-tune.md", "sh")[-1].splitlines()[-1])[1:],
        "--rounds",
        2,
        "--set",
        "execution=lanes,vectorized",
    )
    lanes, vectorized = saved_runs()
    # Query and value each have two matrices of rank 8, and the head has 2 classes.
    sent = 2 * 5 * 4 * (2 * 2 * 8 * 16 + 17 * 2)
    assert lanes["counters"]["bytes_up"] == lanes["counters"]["bytes_down"] == sent, done.stdout
    assert vectorized["metrics"]["loss"] == pytest.approx(lanes["metrics"]["loss"], abs=1e-5)


@pytest.mark.slow
def test_the_prediction_examples(cli, capfd):
    page = "docs/how-to/predict.md"
    rows = (
        f"{30 + n % 40},{('never', 'daily')[n % 2]},{('well', 'ill')[n % 2 and n > 9]}\n"
        for n in range(99)
    )
    write("patients.csv", "age,smokes,label\n" + "".join(rows))
    write("new.csv", "smokes,age\ndaily,50\nnever,50\n")
    assert [
        cli(*shlex.split(line)[1:]).returncode for line in blocks(page, "sh")[0].splitlines()
    ] == [0, 0]
    assert re.findall(r"^\w+", Path("predictions.csv").read_text(), re.M)[1:] == ["ill", "well"]
    exec(blocks(page, "python")[0], {})
    assert capfd.readouterr().out.startswith("['ill' 'well'] ('ill', 'well')")


@pytest.mark.slow
def test_the_first_tutorial(cli):
    *benches, report = (
        shlex.split(b)[1:] for b in blocks("docs/tutorials/first-comparison.md", "sh")
    )
    one, seeds, grid = (cli(*bench) for bench in benches)
    assert [done.stderr.count(": ok") for done in (one, seeds, grid)] == [2, 6, 12]
    assert (seeds.stderr.count("reused"), "Paired difference" in seeds.stdout) == (2, True)
    assert cli(*report).returncode == 0
    assert "alpha=10" in Path("table.tex").read_text()


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "Run make docs."


def test_the_readme_leads_to_every_page_and_the_concepts_name_every_folder():
    readme, concepts = (ROOT / "README.md").read_text(), (ROOT / "docs/concepts.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
    folders = {
        file.parent.name
        for top in ("fedreg", "plugins")
        for file in (ROOT / top).rglob("__init__.py")
    }
    assert [name for name in folders if f"{name}/`" not in concepts] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text())
    for target, anchor in targets:
        file = page.parent / target if target else page
        headings = re.findall("^#+ (.*)", file.read_text(), re.M) if anchor else [""]
        assert file.exists()
        assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
