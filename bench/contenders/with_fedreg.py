"""fedreg through its public interface, with every check on."""

import importlib

import serving
from serving import CASE, OPTIONS, WEIGHTS

import fedreg
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg.registry import catalog
from fedreg_standard.tasks.ratings import RatingsTask


class Images(Task):
    def read(self):
        train = Examples(serving.stored("train"), serving.OWNERS)
        return Dataset(DataSpec((28, 28), 10), train, Examples(serving.stored("test")))


class Ratings(RatingsTask):
    holdout = "none"

    def read(self):
        spec = DataSpec((), items=len(WEIGHTS["items/embedding"]))
        return Dataset(spec, Examples(serving.stored("train"), serving.OWNERS))


def in_keras(name):
    return name.replace("_norm/scale", "_norm/gamma").replace("_norm/bias", "_norm/beta")


name, model, weights = CASE["backend"], CASE["model"], WEIGHTS
backend = {"module": "jax", "loop": "torch"}.get(name, name)
# The process-wide settings of a `fedreg bench` worker.
catalog.load().find("backend", backend).load()(CASE["device"], owns_process=True)
if CASE["is_own"]:
    library = {"jax": "flax", "tf": "keras"}.get(name, "torch")
    models = importlib.import_module(f"{library}_models")
    if backend == "tf":
        weights = {in_keras(k): v for k, v in WEIGHTS.items()}
    if library == "torch":
        weights = models.state_dict(model, WEIGHTS)
    model = getattr(models, model)
    OPTIONS |= {"client_update": models.train} if name == "loop" else {}
algorithm = fedreg.get(CASE["algorithm"], backend, model=model, init=weights, **OPTIONS)
process = algorithm.build(Ratings() if model == "mf" else Images(), device=CASE["device"])
assert name != "module" or "home" in process.runtime, process.notes
state, metrics, ran = process.initialize(), [], []


def run(cohorts):
    """It samples these same cohorts by itself, and so can plan one while it trains another."""
    global state, metrics
    state, metrics = process.run(state, len(cohorts) * CASE["server_steps"])
    ran.extend(cohorts)


def result():
    if CASE["peers"] or CASE["is_own"]:  # These are set beside the peers, which were given `ran`.
        planned = (process._simulation.driver.plan_ahead(1 + n).plan for n in range(len(ran)))
        assert [[int(process.client_ids[c]) for c in plan.clients] for plan in planned] == ran
    return process.evaluate(state).get("accuracy", metrics[-1]["train_loss"])


def runtime():
    found = process.runtime | {"compile_s": process.compile_s, "notes": process.notes}
    found["train_loss"] = metrics[-1]["train_loss"]
    faults = state.counters["num_dropped_updates"] + state.counters["num_rejected_rounds"]
    found["is_finite"] = not faults
    if (backend, found["device"]) == ("jax", "gpu"):
        import jax

        found["peak_mb"] = jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20
    if (backend, found["device"]) == ("torch", "gpu"):
        import torch

        found["peak_mb"] = torch.cuda.max_memory_allocated() / 2**20
    return found


serving.serve(run, result, runtime)
