"""Times a text client beside a plain loop that pads each batch to its longest text: `BANKING77`.

The argument is the folder with train.csv. Both train all-MiniLM-L6-v2 less its embeddings, for one
epoch on the same 900 texts with AdamW, on one thread.
"""

import csv
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

from oneshot_fl.config.heads import DEFAULT_TEXT_BACKBONE as MODEL
from oneshot_fl.config.settings import ModelSettings, StepSettings
from oneshot_fl.data.texts import Texts
from oneshot_fl.data.tokens import TOKENIZER, tokenize
from oneshot_fl.models.build import starting_model
from oneshot_fl.models.hub_backbones import fetch
from oneshot_fl.store.results import Result, save_result
from oneshot_fl.training.devices import configure_numerics
from oneshot_fl.training.loop import Trainer

TEXTS, BATCH, CPU = 900, 32, torch.device("cpu")


def plain(texts: list[str], labels: np.ndarray) -> float:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    model.embeddings.requires_grad_(False)
    classifier = torch.nn.Linear(model.config.hidden_size, 77)
    adam = torch.optim.AdamW([*model.train().parameters(), *classifier.parameters()], 1e-4)
    encoded, start = tokenizer(texts)["input_ids"], time.process_time()
    for rows in np.split(np.random.default_rng(0).permutation(TEXTS), range(BATCH, TEXTS, BATCH)):
        batch = tokenizer.pad({"input_ids": [encoded[row] for row in rows]}, return_tensors="pt")
        mask = batch["attention_mask"][..., None]
        means = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        F.cross_entropy(classifier(means), torch.from_numpy(labels[rows])).backward()
        adam.step()
        adam.zero_grad()
    return time.process_time() - start


def ours(texts: list[str], labels: np.ndarray, backbone: Result) -> float:
    samples = Texts(tokenize(backbone[TOKENIZER], texts, 128)[0], labels, "none", CPU)
    settings = ModelSettings.pick({"model": "from_weights", "weights": MODEL})
    model = starting_model(settings, 77, (16,), draw := np.random.default_rng(0), backbone)
    trainer = Trainer(model, StepSettings.pick({"optimizer": "adamw", "batch_size": BATCH}), CPU)
    start = time.process_time()
    trainer.train_epoch(samples, 1e-4, draw)
    return time.process_time() - start


def main() -> None:
    configure_numerics(1)
    with Path(sys.argv[1], "train.csv").open(encoding="utf-8", newline="") as file:
        texts, names = np.array([*csv.reader(file)][1:], object).T
    chosen = np.random.default_rng(0).permutation(len(texts))[:TEXTS]
    data = texts[chosen].tolist(), np.unique(names, return_inverse=True)[1][chosen]
    with tempfile.TemporaryDirectory() as folder:
        save_result(file := Path(folder, "backbone"), *fetch(MODEL))
        slow, fast = plain(*data), ours(*data, Result(file))
    print(
        f"Plain loop: {TEXTS / slow:.0f} texts/s. Ours: {TEXTS / fast:.0f}, or {slow / fast:.2f}×."
    )


if __name__ == "__main__":
    main()
