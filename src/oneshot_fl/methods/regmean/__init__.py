"""RegMean (Jin et al., 2023): each layer repeats the clients' outputs, by least squares."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from oneshot_fl.config.base import Real, Section
from oneshot_fl.methods.merging import UploadSize
from oneshot_fl.methods.register import register_method
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.cost import Work, Workload
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.server import Server


class RegMeanSettings(Section):
    off_diagonal: Real = Field(0.9, ge=0, le=1)
    """Scales the products of different inputs. 1 is plain least squares; less is more cautious."""


class UploadSettings(Section):
    convolutions: bool = True
    """Whether convolutions are solved for too. Otherwise they take the weighted mean."""


def upload(client: "Client", settings: UploadSettings, resume: Resume) -> dict[str, Any]:
    """The mean outer product of each layer's inputs."""
    from torch import nn

    from oneshot_fl.methods.merging.layers import is_matrix
    from oneshot_fl.methods.merging.statistics import measure
    from oneshot_fl.methods.merging.symmetric import packed

    def is_solved(layer: nn.Module) -> bool:
        return is_matrix(layer) and (settings.convolutions or isinstance(layer, nn.Linear))

    grams = measure(client, resume, is_solved)
    return {key: packed(gram) for key, gram in grams.items()} | {"samples": len(client.samples)}


def _upload_size(load: Workload) -> UploadSize:
    takes_all = load.values["regmean.convolutions"]
    solved = [layer for layer in load.layers if takes_all or not layer.is_convolution]
    is_convolution = solved and max(solved, key=lambda layer: layer.columns).is_convolution
    other = "set `regmean.convolutions: false`" if is_convolution else "use `fisher_merge`"
    return UploadSize(load, solved, alternative=other)


def _work(load: Workload) -> Work:
    """It solves a layer at a time, with three float64 matrices."""
    size = _upload_size(load)
    return size.work_of_merging(10, 24 * max(size.sides, default=0) ** 2)


@register_method(
    "regmean",
    gets="models",
    settings=RegMeanSettings,
    upload=upload,
    upload_settings=UploadSettings,
    needs=["one_architecture", "same_start"],
    upload_work=lambda load: _upload_size(load).work_of_measuring(),
    work=_work,
    label="RegMean",
    look=("green", "^"),
)
def run(server: "Server", settings: RegMeanSettings) -> Outcome:
    from oneshot_fl.methods.regmean.solve import solve

    solve(server, settings.off_diagonal)
    return server.outcome(server.student)
