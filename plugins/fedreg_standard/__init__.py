"""The parts that need no framework. Only the names in `__all__` are public."""

from collections.abc import Mapping

from fedreg import Entry, hookimpl
from fedreg.protocol import Recipe
from fedreg_standard import (
    aggregators,
    attacks,
    augmentations,
    backdoor,
    compressors,
    evaluation,
    partitions,
    samplers,
    shifts,
    tasks,
)
from fedreg_standard.aggregators import distances
from fedreg_standard.algorithms import (
    apfl,
    buffers,
    ditto,
    dp_sgd,
    fedala,
    fedavg,
    fedbabu,
    feddf,
    feddyn,
    fedlc,
    fednova,
    fedopt,
    fedproto,
    fedprox,
    fedrep,
    fedrod,
    fedsam,
    fedsgd,
    flars,
    flexlora,
    flora,
    gan,
    heterofl,
    ifca,
    local_weights,
    moon,
    per_fedavg,
    pfedme,
    qfedavg,
    reconstruction,
    scaffold,
)
from fedreg_standard.algorithms.fedavg import (
    LOCAL,
    Carry,
    FedAvgClient,
    LocalSGD,
    ServerOptimizer,
    ServerSGD,
    advanced,
    moved,
    zeros_for,
)
from fedreg_standard.algorithms.fedlc import ShiftedSGD
from fedreg_standard.algorithms.fednova import SCALE
from fedreg_standard.algorithms.submodels import AdapterSGD, ScaledSGD, boost, mean_product
from fedreg_standard.metrics import supervised
from fedreg_standard.models import factorization, text
from fedreg_standard.optimizers import SGD, Adagrad, Adam, Yogi, clipped, norm, schedule_of

__all__ = [
    "LOCAL",
    "SCALE",
    "SGD",
    "Adagrad",
    "Adam",
    "AdapterSGD",
    "Carry",
    "FedAvgClient",
    "LocalSGD",
    "ScaledSGD",
    "ServerOptimizer",
    "ServerSGD",
    "ShiftedSGD",
    "Yogi",
    "advanced",
    "boost",
    "clipped",
    "mean_product",
    "moved",
    "norm",
    "schedule_of",
    "zeros_for",
]


_BY_NAME = {
    "local-sgd": fedavg.FedAvgClient,
    "flars-client": flars.FlarsClient,
    "reconstruction-client": reconstruction.ReconstructionClient,
    "gan-client": gan.GanClient,
    "fedsgd-client": fedsgd.FedSGDClient,
    "fedprox-client": fedprox.FedProxClient,
    "scaffold-client": scaffold.ScaffoldClient,
    "feddyn-client": feddyn.FedDynClient,
    "moon-client": moon.MoonClient,
    "fednova-client": fednova.FedNovaClient,
    "qfedavg-client": qfedavg.QFedAvgClient,
    "fedlc-client": fedlc.FedLcClient,
    "fedsam-client": fedsam.FedSamClient,
    "pfedme-client": pfedme.PFedMeClient,
    "per-fedavg-client": per_fedavg.PerFedAvgClient,
    "apfl-client": apfl.ApflClient,
    "fedproto-client": fedproto.FedProtoClient,
    "fedala-client": fedala.FedAlaClient,
    "fedrod-client": fedrod.FedRodClient,
    "fedrep-client": fedrep.FedRepClient,
    "fedbabu-client": fedbabu.FedBabuClient,
    "ditto-client": ditto.DittoClient,
    "dp-sgd-client": dp_sgd.DpSgdClient,
    "heterofl-client": heterofl.HeteroFLClient,
    "flexlora-client": flexlora.FlexLoraClient,
    "flora-client": flora.FloraClient,
    "ifca-client": ifca.IfcaClient,
    "feddf-client": feddf.FedDFClient,
    "test-set": evaluation.TestSet,
    "personal": evaluation.Personal,
    "reconstruction-test": reconstruction.ReconstructionTest,
    "server-sgd": ServerSGD,
    "server-adam": fedopt.ServerAdam,
    "server-yogi": fedopt.ServerYogi,
    "server-adagrad": fedopt.ServerAdagrad,
    "scaffold-server": scaffold.ScaffoldServer,
    "feddyn-server": feddyn.FedDynServer,
    "scaled-sgd": fednova.ScaledServer,
    "fedproto-server": fedproto.FedProtoServer,
    "flars-server": flars.FlarsServer,
    "gan-server": gan.GanServer,
    "heterofl-server": heterofl.HeteroFLServer,
    "flexlora-server": flexlora.FlexLoraServer,
    "flora-server": flora.FloraServer,
    "ifca-server": ifca.IfcaServer,
    "feddf-server": feddf.FedDFServer,
    "backdoor": backdoor.Backdoor,
    "nnm": distances.NearestNeighbours,
    "fedbuff-buffer": buffers.FedBuffBuffer,
    "fedasync-buffer": buffers.FedAsyncBuffer,
    "mf": factorization.MatrixFactorization,
    "transformer": text.Transformer,
    "crop": augmentations.Crop,
    "flip": augmentations.Flip,
}


@hookimpl
def fedreg_entries() -> list[Recipe | Entry]:
    shared = fedavg, fedsgd, fedprox, scaffold, feddyn, moon, fednova, qfedavg, fedlc, fedsam
    personal = fedrep, fedbabu, ditto, pfedme, per_fedavg, apfl, fedproto, fedala, fedrod
    others = flars, reconstruction, gan, ifca, heterofl, flexlora, flora, feddf, dp_sgd
    recipes = [module.RECIPE for module in (*shared, *personal, *others)]
    recipes += [*local_weights.RECIPES, *fedopt.RECIPES, buffers.FEDBUFF, buffers.FEDASYNC]
    modules = aggregators, attacks, compressors, partitions, samplers, shifts, supervised, tasks
    tables: list[Mapping[str, type]] = [_BY_NAME, *(module.BY_NAME for module in modules)]
    return [*recipes, *(Entry(name, part) for table in tables for name, part in table.items())]
