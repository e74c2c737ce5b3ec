import pytest

from tests.toys import saved_runs


@pytest.mark.exhaustive
def test_the_median_withstands_an_attack_that_breaks_the_mean(cli):
    settings = "partition=iid clients_per_round=all attack=sign-flip attackers=0.2 attack_scale=10"
    flags = [word for setting in settings.split() for word in ("--set", setting)]
    cli(*"bench -a fedavg -b jax -t digits --aggregator mean,median --rounds 30".split(), *flags)
    mean, median = saved_runs()
    assert (mean["aggregator"], median["aggregator"]) == ("mean", "median")
    assert mean["status"] == "diverged" or mean["metrics"]["accuracy"] < 0.5
    assert median["metrics"]["accuracy"] > 0.88
    assert median["counters"]["num_attacker_updates"] == 6 * 30
