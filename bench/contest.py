"""Starting a contender as a process of its own, and asking it for rounds."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from bench import workloads

HERE = Path(__file__).parent


class Contender:
    def __init__(self, process, answers, case):
        self.process, self._answers, self._cohorts = process, answers, workloads.cohorts(case)

    def cohorts(self, rounds):
        """Return the next rounds' cohorts."""
        return list(itertools.islice(self._cohorts, rounds))

    def ask(self, cohorts):
        """Have it run a round on each cohort. With none, it tells what it has learnt, and where."""
        print(json.dumps(cohorts), file=self.process.stdin, flush=True)
        if answer := self._answers.readline():
            return json.loads(answer)
        raise subprocess.CalledProcessError(self.process.wait(), self.process.args[1])


@contextlib.contextmanager
def started(name, case, python=sys.executable, log=None):
    library = "fedreg" if name in (*workloads.OURS, "loop") else name.partition("-")[0]
    script = HERE / f"contenders/with_{library}.py"
    command = [python, script, json.dumps(case | {"backend": name})]
    ours, theirs = os.pipe()
    process = subprocess.Popen(
        [*command, str(theirs)],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        pass_fds=[theirs],
        text=True,
        env=os.environ | {"PYTHONPATH": str(HERE.parent)},
    )
    os.close(theirs)
    with process, os.fdopen(ours) as answers:
        yield Contender(process, answers, case)
