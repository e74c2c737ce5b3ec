import pytest

from tests.toys import saved_runs


@pytest.mark.slow
def test_the_median_withstands_an_attack_that_breaks_the_mean(cli):
    settings = "partition=iid clients_per_round=all attack=sign-flip attackers=0.2 attack_scale=10"
    flags = [word for setting in settings.split() for word in ("--set", setting)]
    cli(*"bench -a fedavg -t digits --aggregator mean,median --rounds 30".split(), *flags)
    runs = saved_runs()
    assert [run["aggregator"] for run in runs] == ["mean", "mean", "median", "median"]
    for mean in runs[:2]:
        assert mean["status"] == "diverged" or mean["metrics"]["accuracy"] < 0.5
    for median in runs[2:]:
        assert median["metrics"]["accuracy"] > 0.88
        assert median["counters"]["num_attacker_updates"] == 6 * 30
