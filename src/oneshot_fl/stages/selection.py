"""The two stages behind `checkpoint: learned`. Neither looks at a test label."""

import numpy as np

from oneshot_fl.config.identity import run_name
from oneshot_fl.stages.client import train_client
from oneshot_fl.stages.cost import cost_of_gathering
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.stages.validation import data_of
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import class_shares


def _trained(run: Planner) -> Inputs:
    return partition_dataset.plan(run) | {"clients": train_client.plan(run)}


def _plan_scores(run: Planner) -> Job:
    settings = run.client_settings
    return run.add(score_checkpoints, run_name(settings), settings, lambda: _trained(run))


def _plan_selection(run: Planner) -> Job:
    settings = run.client_settings.changed(**run.only({"selector_first_seed", "selector_seeds"}))
    first, count = settings.ensemble.selector_first_seed, settings.ensemble.selector_seeds
    seeds = [seed for seed in range(first, first + count) if seed != settings.split.seed]
    scores = {"other_scores": [_plan_scores(run.changed(seed=seed)) for seed in seeds]}
    return run.add(select_checkpoints, run_name(settings), settings, _trained(run) | scores)


def _features(job: Job) -> np.ndarray:
    from oneshot_fl.training.selector import describe_checkpoints

    counts = job.input("split")["train_counts"]
    pairs = zip(job.inputs["clients"], counts, strict=True)
    mean_size = counts.sum() / len(counts)
    return np.stack([describe_checkpoints(Result(path), own, mean_size) for path, own in pairs])


@register_stage("checkpoint_scores", revision=1, plan=_plan_scores, cost=cost_of_gathering)
def score_checkpoints(job: Job, resume: Resume) -> Product:
    """What the weighted ensemble gains on the pooled hold-out when one client stops earlier."""
    dataset, split = data_of(job)
    labels = dataset["train_labels"][split["held"] == 1]
    weights = class_shares(split["train_counts"])

    def weighted(client: int) -> np.ndarray:
        logits = Result(job.inputs["clients"][client])["checkpoints/holdout"]
        return weights[client] * logits[..., : weights.shape[1]]

    final, gains = sum(weighted(client)[-1] for client in range(len(weights))), []
    for own in map(weighted, range(len(weights))):
        accuracies = 100 * np.mean((final - own[-1] + own).argmax(-1) == labels, axis=1)
        gains.append(accuracies - accuracies[-1])
    return Product({"features": _features(job), "gains": np.stack(gains)}, {})


@register_stage("selections", revision=1, plan=_plan_selection, cost=cost_of_gathering)
def select_checkpoints(job: Job, resume: Resume) -> Product:
    """Each client's logits at the checkpoint that a network, trained on other seeds, picks."""
    from oneshot_fl.training.selector import train_selector

    others = job.all_inputs("other_scores")
    features, gains = (np.concatenate([o[name] for o in others]) for name in ("features", "gains"))
    expected = train_selector(features, gains, job.settings.split.seed)(_features(job))
    # Where the other seeds tell the checkpoints apart by nothing, the last one stays.
    chosen = expected.shape[1] - 1 - expected.round(3)[:, ::-1].argmax(axis=1)
    picks = list(zip(job.inputs["clients"], chosen, strict=True))
    arrays = {
        f"learned/{part}": np.stack([Result(p)[f"checkpoints/{part}"][k].copy() for p, k in picks])
        for part in ("holdout", "test")
    }
    epochs = Result(job.inputs["clients"][0])["checkpoint_epochs"][chosen]
    print(f"Chosen epochs: {epochs.tolist()}", flush=True)
    return Product(arrays | {"epochs": epochs}, {})
