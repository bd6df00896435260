"""How the ensembles gain from their clients' epochs: `RESULTS_DIR`, which holds one federation.

It combines the clients' stored logits at each checkpoint, with the default settings of `nn`.
"""

import contextlib
import io
import sys
from pathlib import Path

import numpy as np
import torch

from oneshot_fl.methods import average, nn, weighted_average
from oneshot_fl.methods.nn import NNSettings
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.devices import configure_numerics
from oneshot_fl.training.exchange import Ensemble

SHARED = "holdout_labels", "holdout_owners", "test_labels", "train_counts"


def main() -> None:
    configure_numerics(1)
    store = Path(sys.argv[1], "store")
    (stored,) = map(Result, store.glob("ensembles/*/*/result.safetensors"))
    clients = [Result(path) for path in store.glob("clients/*/*/result.safetensors")]
    clients.sort(key=lambda client: client.info["provenance"]["settings"]["client"])
    if len(clients) != len(stored["train_counts"]):
        sys.exit(f"{store} holds other clients too. Run the federation in a folder of its own.")
    seed = clients[0].info["provenance"]["settings"]["seed"]
    for index, epoch in enumerate(stored["checkpoint_epochs"]):
        logits = {
            f"{part}_logits": np.stack([client[f"checkpoints/{part}"][index] for client in clients])
            for part in ("holdout", "test")
        }
        shared = {name: stored[name] for name in SHARED}
        ensemble = Ensemble(**logits, **shared, model_bytes=0, seed=seed)
        with contextlib.redirect_stdout(io.StringIO()):
            stacked = nn.run(ensemble, NNSettings(), torch.device("cpu"), Resume())
        print(
            f"epoch {epoch}: average {average.run(ensemble).accuracy:.2f}, "
            f"weighted_average {weighted_average.run(ensemble).accuracy:.2f}, "
            f"nn {stacked.accuracy:.2f} (best on test {stacked.test_curve[1].max():.2f}), "
            f"the clients' mean loss {stored['loss'][:, epoch - 1].mean():.3f}"
        )


if __name__ == "__main__":
    main()
