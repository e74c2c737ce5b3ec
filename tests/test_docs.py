"""The manual's examples run as they are written, each once, on the cheapest back end for it."""

import itertools
import json
import math
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedreg.data.devices_file import read_devices
from tests.data.reading import write
from tests.helpers import ROOT, blocks, compiled
from tests.references import assert_matches, reference
from tests.toys import saved_runs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PARTS, MESSAGES = "docs/how-to/parts.md", "docs/how-to/messages.md"


def commands(page):
    """Return the arguments of each of a page's fedreg commands."""
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fedreg ")]


def on(backend, arguments):
    """Return a command with another back end in place of its own."""
    at = arguments.index("-b") if "-b" in arguments else len(arguments)
    return [*arguments[:at], *arguments[at + 2 :], "-b", backend]


def in_numpy(code):
    """Return Python code whose bench has the back end and the model of the fixture `bench`."""
    return code.replace('"fedavg", "jax",', '"fedavg", "numpy", model="linear",')


@pytest.fixture
def bench(cli, numpy_backend):
    """Run a bench with a linear model in NumPy, whose workers start at once."""

    def run(arguments, *flags):
        linear = [re.sub("^model=.*", "model=linear", word) for word in arguments]
        linear += [] if "model=linear" in linear else ["--set", "model=linear"]
        done = cli(*on(numpy_backend, linear), *flags)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def check(cli):
    def run(arguments, backend="torch"):
        done = cli(*arguments, "-b", backend)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.slow
@pytest.mark.page
def test_the_readmes_two_commands_make_a_table_that_compiles_and_a_figure(cli, bench):
    rows = (f"{n % 7},{n % 11},{'ab'[n % 11 > 5]}" for n in range(200))
    write("data.csv", "\n".join(["client,size,label", *rows]))
    write("idea.py", blocks("docs/tutorials/aggregator.md", "python")[0])
    *_, comparison, report, _ = commands("README.md")
    bench(comparison, "--rounds", 30)
    assert cli(*report).returncode == 0
    assert Path("fedreg-results/figures/classification-rounds.pdf").read_bytes()[:4] == b"%PDF"
    assert re.search(r"geomedian +\d+\.\d\d ± \d", compiled(Path("table.tex").read_text()))


@pytest.mark.slow
def test_the_readmes_pytorch_model_and_a_folder_of_images_become_a_table(cli):
    for n in range(60):
        (folder := Path("photos", ("cat", "dog")[n % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + n, 20), (200 * (n % 2), 0, n)).save(f"{folder}/{n}.jpg")
    write("net.py", blocks("README.md", "python")[0])
    done = cli(*commands("README.md")[-1], "--rounds", 10)
    assert re.search(r"fedavg +jax +1\.0000 .* 3/3", done.stdout), done.stdout + done.stderr


@pytest.mark.slow
def test_the_pytorch_project_as_it_is_and_as_a_step(cli):
    page = "docs/how-to/pytorch.md"
    for name, code in zip(("project", "nesterov", "pfllib"), blocks(page, "python"), strict=True):
        write(f"{name}.py", code)
    for split, client in itertools.product(("train", "test"), range(2)):
        rows = {
            "x": np.random.default_rng([client, len(split)]).random((9, 1, 4, 4)),
            "y": np.arange(9) % 2,
        }
        Path("dataset/MNIST", split).mkdir(parents=True, exist_ok=True)
        np.savez(f"dataset/MNIST/{split}/{client}", data=rows)
    losses = []
    for command in commands(page):
        done = cli(*on("torch", command), "--rounds", 2, "--seeds", 1)
        assert [run["status"] for run in saved_runs()] == ["ok"] * 2, done.stdout + done.stderr
        losses.append([run["metrics"]["loss"] for run in saved_runs()])
    assert [losses[1][0], *losses[2]] == pytest.approx([losses[0][0], *losses[0]], abs=1e-5)


@pytest.mark.slow
def test_the_first_tutorial(cli, bench):
    *benches, report = commands("docs/tutorials/first-comparison.md")
    one, seeds, grid = (bench(each, "--rounds", 2) for each in benches)
    assert [done.stderr.count(": ok") for done in (one, seeds, grid)] == [2, 6, 12]
    assert (seeds.stderr.count("reused"), "Paired difference" in seeds.stdout) == (2, True)
    assert cli(*report).returncode == 0
    assert "alpha=10" in Path("table.tex").read_text()


@pytest.mark.slow
def test_the_aggregator_tutorial(bench, check, numpy_backend, capfd):
    page = "docs/tutorials/aggregator.md"
    (code, notebook), (checking, comparison) = blocks(page, "python"), commands(page)
    write("idea.py", code)
    check(checking, numpy_backend)
    bench(comparison, "--rounds", 20)
    attacked = {r["aggregator"]: r["score"] for r in saved_runs() if "attack_scale" in r["options"]}
    assert attacked["mean"] < 0.3 < 0.6 < attacked["geomedian"]
    exec(code + in_numpy(notebook), {"__name__": "a_notebook"})
    assert "fedavg geomedian" in capfd.readouterr().out


@pytest.mark.slow
def test_the_guide_to_reports(bench, cli):
    comparison, *reports = commands("docs/how-to/reports.md")
    bench(comparison, "--rounds", 2, "--seeds", 2)
    assert [cli(*each).returncode for each in reports] == [0, 0, 0]
    assert "alpha=10" in compiled(Path("table.tex").read_text())
    assert Path("ablation.pdf").read_bytes()[:4] == b"%PDF"


@pytest.mark.slow
def test_the_client_tutorial(bench, check):
    page = "docs/tutorials/client-update.md"
    checking, comparison = commands(page)
    write("sam.py", "\n".join(blocks(page, "python")))
    assert "smooth-client" in check(checking)
    bench(comparison, "--rounds", 3, "--set", "client_lr=0.1")
    fedavg, _, plain, sharp, _, built_in = (run["metrics"]["loss"] for run in saved_runs())
    assert plain == pytest.approx(fedavg, abs=1e-5)
    assert sharp == pytest.approx(built_in, abs=1e-4)
    assert sharp != pytest.approx(fedavg, abs=1e-3)


def saved_part(file, page=PARTS):
    """Save one example of a guide to parts, and return its two commands."""
    every = commands(page)
    place = every.index(["check", file])
    write(file, blocks(page, "python")[place // 2])
    return every[place : place + 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "file"),
    [(PARTS, check[1]) for check in commands(PARTS)[2::2]]
    + [(MESSAGES, check[1]) for check in commands(MESSAGES)[::2]],
)
def test_a_part_of_a_guide_passes_its_checks_and_changes_the_score(bench, check, page, file):
    checking, comparison = saved_part(file, page)
    check(checking)
    bench(comparison, "--rounds", 6)
    scores = [(run["score"], run["metrics"]["loss"]) for run in saved_runs()]
    assert len(set(scores)) == len(scores) > 1


@pytest.mark.slow
def test_the_guides_ditto_passes_its_checks_and_is_scored_by_client(cli, check):
    checking, comparison = saved_part("my_ditto.py")
    check(checking)
    comparison[comparison.index("fashion-mnist")] = "digits"
    smaller = "--rounds 2 --set hidden=8 --set client_lr=0.1".split()
    assert cli(*on("torch", comparison), *smaller).returncode == 0
    ditto = saved_runs()[-1]["metrics"]
    assert ditto["accuracy"] > ditto["global_accuracy"]


@pytest.mark.slow
def test_the_guides_ditto_matches_the_reference():
    exec(blocks(PARTS, "python")[0], {"__name__": "guide"})
    case = reference("ditto")
    assert case["options"].pop("personal_epochs") == 1  # As in the guide.
    assert_matches(case, "torch", prefix="my-")


@pytest.mark.slow
def test_the_python_examples(capsys):
    for code in blocks("docs/how-to/python.md", "python"):
        exec(code, {})
    printed = capsys.readouterr().out
    assert "client_lr=0.05" in printed
    assert printed.endswith("(64, 200)\n")


@pytest.mark.slow
def test_the_own_data_examples(cli, bench):
    page = "docs/how-to/own-data.md"
    write("houses.csv", "rooms,price\n" + "".join(f"{n % 7},{n % 11}.5\n" for n in range(60)))
    for site in "abcd":
        rows = (f"{40 + 7 * n % 20}.5,{'?' if n % 9 == 0 else n % 5},{n % 2}\n" for n in range(20))
        write(f"heart/processed.{site}.data", "".join(rows))
    for n in range(30):
        folder = Path("photos", "pqr"[n % 3], ("cat", "dog")[n % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + n, 20), (8 * n, 0, 0)).save(f"{folder}/{n}.jpg")
    exec(in_numpy("".join(blocks(page, "python"))), {})
    look, *benches = commands(page)
    assert cli(*look).returncode == 0
    found = []
    for each in benches:
        bench(each, "--rounds", 1)
        found += [(run["data"]["clients"], run["data"]["test_examples"]) for run in saved_runs()]
    assert found == [(4, 16), (3, 6), (25, 200)]


@pytest.mark.slow
def test_the_own_model_example(cli):
    page = "docs/how-to/own-model.md"
    write("my_models.py", blocks(page, "python")[0])
    # With batch norm, each size of batch is compiled apart.
    smaller = "--rounds 4 --set drop_last=true --set partition=iid --set clients=2".split()
    cli(*commands(page)[-1], *smaller, "--set", "execution=sequential")
    assert [run["backend"] for run in saved_runs() if run["score"] > 0.8] == ["jax", "tf"]


@pytest.mark.slow
def test_the_study_file_is_tuned_on_validation_data_and_scored_on_test_data(bench):
    write("study.toml", blocks("docs/how-to/studies.md", "toml")[0])
    smaller = "--rounds 6 --seeds 1 --set alpha=1 --tune client_lr=0,0.3"
    done = bench(["bench", "study.toml"], *smaller.split())
    tuned = [(run["options"]["client_lr"], run["data"]["test_examples"]) for run in saved_runs()]
    assert tuned == [(0.3, 359)] * 2
    trials = json.loads(Path("fedreg-results/results.json").read_text())["trials"]
    assert [trial["data"]["test_examples"] for trial in trials] == [288] * 4
    assert "With momentum: fedavg, server_momentum=0.9." in done.stdout


@pytest.mark.slow
def test_the_guide_to_slow_clients(bench):
    page = "docs/how-to/time.md"
    assert "of the clients missed the deadline" in bench(*commands(page), "--rounds", 10).stdout
    plain, hurried, *_ = (run["history"][-1]["simulated_s"] for run in saved_runs())
    assert hurried <= 10 * 2 < plain
    write("devices.csv", *blocks(page, "csv"))
    assert read_devices(Path("devices.csv"), "012")["up_mbps"].tolist() == [10, 1.5, math.inf]


@pytest.mark.slow
def test_the_guide_to_clients_that_differ(cli):
    page, found = "docs/how-to/unequal.md", []
    write("clients.csv", *blocks(page, "csv"))
    for command in commands(page):
        cli(*on("torch", command), *"--rounds 1 --set clients=2 --set hidden=8".split())
        assert [run["status"] for run in saved_runs()] == ["ok", "ok"]
        found.append([run["counters"]["bytes_down"] // 4 for run in saved_runs()])
    # A hidden unit has 64 + 1 + 10 weights, and the head has 10 more.
    whole = 2 * (8 * 75 + 10)
    assert found == [[whole] * 2, [whole, (2 + 4) * 75 + 20], [whole, 2 * whole], [whole] * 2]


@pytest.mark.slow
def test_the_prediction_examples(cli, bench, capfd):
    page = "docs/how-to/predict.md"
    rows = (
        f"{30 + n % 40},{('never', 'daily')[n % 2]},{('well', 'ill')[n % 2 and n > 9]}\n"
        for n in range(99)
    )
    write("patients.csv", "age,smokes,label\n" + "".join(rows))
    write("new.csv", "smokes,age\ndaily,50\nnever,50\n")
    training, predicting, _ = commands(page)
    bench(training)
    assert cli(*predicting).returncode == 0
    assert re.findall(r"^\w+", Path("predictions.csv").read_text(), re.M)[1:] == ["ill", "well"]
    exec(blocks(page, "python")[0], {})
    assert capfd.readouterr().out.startswith("['ill' 'well'] ('ill', 'well')")


@pytest.mark.slow
def test_texts_are_classified_and_new_ones_predicted_and_the_table_has_the_bigram_model(cli):
    rows = (
        f"it was {('dull', 'fine')[n % 2]} {'so ' * (n % 3)},{'no yes'.split()[n % 2]}"
        for n in range(60)
    )
    write("reviews.csv", "\n".join(["text,label", *rows]))
    write("new.csv", 'text\n"Fine, it was"\nso dull\n')
    small = "--rounds 8 --set clients=2 --set partition=iid --set width=16 --debug".split()
    *_, bench, predict = commands("docs/how-to/images-and-text.md")
    assert (cli(*bench, *small).returncode, cli(*predict).returncode) == (0, 0)
    assert re.findall(r"^\w+", Path("predictions.csv").read_text(), re.M)[1:] == ["yes", "no"]
    write("new.csv", "fine, really\ndull, really\n")
    assert "cut at a comma" in cli(*predict, "--set", "header=false").stderr
    table = cli(*bench, *small, "--set", "label_column=none").stdout
    assert re.search("accuracy +bigram_accuracy +perplexity +bigram_perplexity", table)
    assert "a label for each token" in cli(*predict).stderr


@pytest.mark.slow
def test_the_lora_examples_send_only_their_factors_and_the_head(cli):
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
    sent = []
    for command in commands("docs/how-to/fine-tune.md"):
        cli(
            *command,
            *"-b torch --rounds 1 --debug --set clients=3 --set clients_per_round=3".split(),
        )
        sent += [
            [run["counters"][f"bytes_{way}"] for way in ("up", "down")] for run in saved_runs()
        ]
    # One rank of one factor has 16 numbers for the query and 16 for the value. The head has 34.
    plain, one_factor, mixed, stacked = (
        4 * (32 * ranks + 3 * 34) for ranks in (2 * 24, 24, 2 * 14, 3 * 2 * 14)
    )
    assert sent == [[plain] * 2, *[[one_factor] * 2] * 2, [mixed] * 2, [mixed, stacked]]


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "Run make docs."


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_map_of_the_code_names_every_package():
    text = (ROOT / "docs/development.md").read_text()
    files = (file for top in ("fedreg", "plugins") for file in (ROOT / top).rglob("__init__.py"))
    assert [file.parent for file in files if f"{file.parent.name}/`" not in text] == []


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "bench/README.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text())
    for target, anchor in targets:
        file = page.parent / target if target else page
        headings = re.findall("^#+ (.*)", file.read_text(), re.M) if anchor else [""]
        assert file.exists()
        assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
