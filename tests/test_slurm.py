"""The manual's job array and its dask-jobqueue script, on a real SLURM of one node."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import fedreg
from tests.data.reading import write
from tests.helpers import blocks, eventually

pytestmark = pytest.mark.slurm
PAGE = "docs/how-to/clusters.md"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=6 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def output(command):
    return subprocess.run(shlex.split(command), capture_output=True, text=True, timeout=1800)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    host = socket.gethostname().partition(".")[0]
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip("SLURM would listen on the address of this machine's name")
    (home := tmp_path / "slurm").mkdir()
    (home / "key").write_bytes(os.urandom(64))
    (home / "key").chmod(0o600)
    ports = free_port(), free_port()
    (home / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, home=home))
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    munge = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:

        def start(*command):
            log = stack.enter_context((home / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *munge)
        assert eventually((home / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        assert eventually(lambda: "idle" in output("sinfo").stdout)
        yield
        output("scancel --partition all")
        assert eventually(lambda: not output("squeue --noheader").stdout)


def test_both_ways_give_the_table_of_one_command_even_if_a_shard_is_killed(slurm):
    study = blocks("docs/how-to/studies.md", "toml")[0]
    write("study.toml", study.replace("rounds = 100", "rounds = 30"))
    write("study.sbatch", blocks(PAGE, "bash")[0])
    write("on_slurm.py", blocks(PAGE, "python")[0])
    submit, join = blocks(PAGE, "sh")[0].splitlines()

    with subprocess.Popen(submit.split(), stdout=subprocess.PIPE, text=True) as array:
        assert eventually(lambda: any(Path("results/shard-2-of-3/runs").glob("*/run.json")))
        job = output("squeue --noheader --format %F").stdout.split()[0]
        assert output(f"scancel --signal KILL --full {job}_2").returncode == 0
        array.communicate(timeout=1800)
    assert "again with --shard 2/3." in output(join).stderr
    assert output("sbatch --wait --array=2 study.sbatch").returncode == 0
    assert output(join).stderr == ""

    on_dask = output("python on_slurm.py")
    assert on_dask.returncode == 0, on_dask.stderr
    assert output("fedreg bench study.toml --out whole").returncode == 0
    tables = [fedreg.load(each).table("csv") for each in ("whole", "results", "on-dask")]
    assert tables[0] == tables[1] == tables[2]
    assert Path("table.tex").read_text() == fedreg.load("whole").table("latex") + "\n"
