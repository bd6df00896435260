import numpy as np
import pytest
import torch
from fusions import fusing_federation, train_stages
from torch.utils.flop_counter import FlopCounterMode

from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.methods import DEFAULTS
from oneshot_fl.methods.fusefl.networks import Blueprint, Fused
from oneshot_fl.methods.probe import PROBED
from oneshot_fl.methods.probe.estimates import fused_features, isolated_features
from oneshot_fl.models.architectures import module_spans
from oneshot_fl.models.build import empty_model
from oneshot_fl.models.sizes import Shape, model_size
from oneshot_fl.papers.fusefl.design import published
from oneshot_fl.plan.resolve import resolve
from oneshot_fl.report.metrics import model_costs


def resolved(cell):
    return resolve(cell | {"method": "fusefl"}, Config(), clients_in=lambda dataset: 0)


def empty_fused(settings):
    blueprint = Blueprint.of(RunSettings(settings), 10)
    return Fused(blueprint._stages(blueprint.stages), blueprint.concatenate, blueprint._empty(0).fc)


def counted(model, side=32):
    with FlopCounterMode(display=False) as counter:
        model.eval()(torch.empty(2, 3, side, side, device="meta"))
    return sum(p.numel() for p in model.parameters()), counter.get_total_flops() // 4


@pytest.mark.parametrize("row", published("table 4").to_dict("records"), ids=lambda r: r["variant"])
def test_the_fused_model_has_the_papers_size(row):
    cell = {"stem": "cifar", "norm": "batch", "clients": int(row["clients"])}
    settings = resolved(cell | {"fusefl.stages": int(row["fusefl.stages"])})
    assert f"width {settings['width']}" in row["variant"]
    parameters = sum(p.numel() for p in empty_fused(settings).parameters())
    assert round(4 * parameters / 2**20, 2) == row["accuracy"]


def test_all_twelve_sizes_are_there():
    assert len(published("table 4")) == 12


@pytest.mark.parametrize(
    "cell",
    [
        {"model": "mixed", "fusefl.stages": 8},
        {"model": "resnet50", "fusefl.adapter": "average", "stem": "imagenet"},
    ],
    ids=str,
)
def test_a_fused_models_counted_size_is_torchs(cell):
    settings = resolved({"stem": "cifar", "clients": 3} | cell)
    ours = model_costs("fusefl", settings, np.ones((3, 10)), {})
    assert (ours["parameters"], ours["inference_macs"]) == counted(empty_fused(settings))


@pytest.mark.parametrize(("model", "stem"), [("resnet8", "cifar"), ("resnet50", "imagenet")])
def test_a_plain_models_counted_size_is_torchs(model, stem):
    size = model_size(Shape(model, stem, 16, 64, 7))
    built = empty_model(ModelSettings(model=model, stem=stem, width=16), 7, 64)
    assert (size.parameters, size.multiply_adds) == counted(built, 64)


def test_training_costs_are_counted_by_hand():
    settings = DEFAULTS | {"image_size": 32, "holdout": 0, "epochs": 4, "augment": "none"}
    counts, macs = (
        np.full((2, 10), 5),
        model_size(Shape.of(RunSettings(settings), 10)).multiply_adds,
    )
    assert model_costs("average", settings, counts, {})["training_macs"] == 100 * 4 * 3 * macs
    assert model_costs("average", settings, counts, {})["inference_macs"] == 2 * macs
    assert model_costs("dense", settings, counts, {})["inference_macs"] == macs
    assert model_costs("nn", settings, counts, {})["inference_macs"] == 2 * macs + 20 * 80 + 80 * 10
    alone = settings | {"fusefl.stages": 1}  # calibration runs both clients' models once more
    expected = 100 * (4 * 3 * macs + 2 * (macs - 512 * 10))
    assert model_costs("fusefl", alone, counts, {})["training_macs"] == expected


def test_resnet18_is_cut_where_the_paper_cuts_it():
    def ends(model, stages):
        return [span.stop - 1 for span in module_spans(model, stages)[:-1]]

    assert [ends("resnet18", k) for k in (2, 4, 8)] == [[4], [0, 4, 6], [0, 1, 2, 3, 5, 7, 8]]
    assert (ends("resnet10", 4), ends("resnet26", 4)) == ([0, 2, 3], [0, 6, 9])


def test_probes_see_the_maps_that_the_models_compute(tmp_path):
    federation = fusing_federation(tmp_path, 4, model="mixed")
    staged, x = train_stages(federation), torch.randn(2, 3, 32, 32)
    fused, depths = staged.blueprint.fused(staged.shared[-1]), ["resnet10", "resnet18", "resnet26"]
    maps = {position: fused_features(fused, depths, position, x) for position in PROBED}
    shapes = [(12, 32), (12, 32), (12, 32), (24, 16), (48, 8), (96, 4), (96, 4)]
    assert [tuple(value.shape[1:3]) for value in maps.values()] == shapes
    torch.testing.assert_close(maps[0], fused.merged(x, 1))
    torch.testing.assert_close(maps[8].mean((2, 3)).view(2, 3, -1).sum(1), fused.features(x))
    own = federation.starting_model(1).eval()
    torch.testing.assert_close(own.fc(isolated_features(own, 8, x).mean((2, 3))), own(x))
