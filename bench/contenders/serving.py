"""What every contender does: it reads some cohorts a line, runs those rounds, and answers.

A contender is started as `python FILE CASE PIPE`. `CASE` is what `workloads.case` gives, in JSON.
"""

import json
import os
import sys

import numpy as np

ANSWERS = os.fdopen(int(sys.argv[2]), "w")
"""Not the standard output, to which a library may print."""
CASE = json.loads(sys.argv[1])
OPTIONS, WEIGHTS = CASE["options"], dict(np.load(CASE["weights"]))
OWNERS = np.load(CASE["data"])["clients"]


def stored(split):
    with np.load(CASE["data"]) as file:
        return {k.removeprefix(f"{split}/"): file[k] for k in file if k.startswith(f"{split}/")}


def scaled(split):
    """Return a split's columns. Pixels are scaled to [0, 1] here, untimed."""
    found = stored(split)
    if "x" in found:
        found["x"] = found["x"][..., None].astype(np.float32) / 255
    return found


def client_rows():
    return np.split(np.argsort(OWNERS, kind="stable"), np.cumsum(np.bincount(OWNERS))[:-1])


def clients():
    """Return each client's columns."""
    columns = scaled("train")
    return [{name: column[own] for name, column in columns.items()} for own in client_rows()]


def accuracy(logits_of):
    test = scaled("test")
    logits = np.concatenate([np.asarray(logits_of(x)) for x in np.array_split(test["x"], 50)])
    return float((logits.argmax(axis=1) == test["y"]).mean())


def serve(run, result, runtime=dict):
    """`run(cohorts)` must wait for its work. No cohorts ask for the `result` and the `runtime`."""
    for line in sys.stdin:
        cohorts = json.loads(line)
        answer = run(cohorts) if cohorts else runtime() | {"result": result()}
        print(json.dumps(answer), file=ANSWERS, flush=True)
