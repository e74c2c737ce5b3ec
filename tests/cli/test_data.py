from pathlib import Path

import pytest


def test_it_shows_what_was_read_and_draws_it(cli):
    Path("t.csv").write_text("Site;a;b;Class\n" + "$x$;1,5;p;no\n" * 3 + "b;2;q;yes\n")
    done = cli("data", "t.csv", "--set", "holdout=none")
    shown = " ".join(done.stdout.split())
    # The labels' shares are 3/4 and 1/4, so the clients are at the distances 1/4 and 3/4.
    for expected in ("2: no (75%), yes (25%)", "1 to 3, median 2", "label skew 0.50"):
        assert expected in shown
    assert "Site the client a numbers, standardized: 1.5 to 2 b text, one-hot: 2 values" in shown
    assert Path("fedreg-data.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("task", "expected"),
    [("digits", "30 (Dirichlet 0.5)"), ("synthetic-ratings", "items"), ("gaussian-mixture", "IID")],
)
def test_it_takes_a_task(cli, task, expected):
    assert expected in cli("data", task, "--out", "p.svg").stdout
    assert "<svg" in Path("p.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("digit", "Did you mean 'digits'?"),
        ("digits --set alpha=1,2", "not a grid"),
        ("digits --set rounds=1", "no option 'rounds'"),
        ("digits --out p.txt", ".png"),
    ],
)
def test_bad_input_gets_a_message(cli, arguments, message):
    done = cli("data", *arguments.split())
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_faulty_partition_gets_a_message(cli):
    Path("odd.py").write_text(
        "import fedreg\n"
        "from fedreg.protocol import Partition\n"
        "@fedreg.register('odd')\n"
        "class Odd(Partition):\n"
        "    def assign(self, examples, clients, min_size, rng):\n"
        "        return [0]\n"
    )
    done = cli("data", "digits", "--plugin", "odd.py", "--set", "partition=odd")
    assert (done.returncode, "from 0 to 29 for each row" in done.stderr) == (2, True)
