"""One round of FedAvg in Flower's simulator, with the plain client. See `against_flower.py`."""

import os
import sys
from pathlib import Path

import plain
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from safetensors.numpy import load_file
from torch.utils.data import DataLoader

DATASET, SPLIT, EPOCHS = sys.argv[1], sys.argv[2], int(sys.argv[3])
CLIENTS = len(load_file(SPLIT)["class_counts"])
client, server = ClientApp(), ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    torch.set_num_threads(1)
    data, own = (
        load_file(DATASET),
        load_file(SPLIT)["owners"] == context.node_config["partition-id"],
    )
    samples = plain.PerImage(data["train_images"][own], data["train_labels"][own], augment=True)
    model = plain.resnet("resnet18")
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer, loader = torch.optim.SGD(model.parameters(), 0.0025), DataLoader(samples, 16, True)
    plain.training(model, optimizer, loader, torch.device("cpu"), EPOCHS)()
    counted = MetricRecord({"num-examples": len(samples)})
    reply = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": counted})
    return Message(reply, reply_to=message)


@server.main()
def federate(grid: Grid, context: Context) -> None:
    model, data = plain.resnet("resnet18"), load_file(DATASET)
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=CLIENTS, min_available_nodes=CLIENTS)
    result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=1)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    loader = DataLoader(plain.PerImage(data["test_images"], data["test_labels"], False), 256)
    with torch.no_grad():
        right = sum(int((model.eval()(x).argmax(1) == y).sum()) for x, y in loader)
    print(f"Result: Flower's model gets {right} of {len(loader.dataset)} right", flush=True)


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # for Ray's workers
    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, client, CLIENTS, backend_config=resources)
