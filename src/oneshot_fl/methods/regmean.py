"""RegMean (Jin et al., 2023): each layer repeats the clients' outputs, by least squares."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from oneshot_fl.config.base import Real, Section
from oneshot_fl.methods.merging import UploadSize
from oneshot_fl.methods.register import register_method
from oneshot_fl.stages.cost import Work, Workload
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.server import Server

RIDGE = 1e-6  # of the mean squared input: just above the rounding of the uploads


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
    from oneshot_fl.methods.merging.statistics import measure, packed

    def is_solved(layer: nn.Module) -> bool:
        return is_matrix(layer) and (settings.convolutions or isinstance(layer, nn.Linear))

    grams = measure(client, resume, is_solved)
    return {key: packed(gram) for key, gram in grams.items()} | {"samples": len(client.samples)}


def _upload_size(load: Workload) -> UploadSize:
    takes_all = load.settings.of("regmean", UploadSettings).convolutions
    solved = [layer for layer in load.layers if takes_all or not layer.is_convolution]
    is_convolution = solved and max(solved, key=lambda layer: layer.columns).is_convolution
    other = "set `regmean.convolutions: false`" if is_convolution else "use `fisher_merge`"
    return UploadSize(load, solved, alternative=other)


def _work(load: Workload) -> Work:
    """It solves a layer at a time, with four float64 matrices."""
    size = _upload_size(load)
    return size.work_of_merging(10, 32 * max(size.sides, default=0) ** 2)


@register_method(
    "regmean",
    revision=1,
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
    """Solves W ΣpA = ΣpWA for each layer.

    It solves for the step from the mean, so weights on inputs that nobody saw stay there.
    """
    import torch

    from oneshot_fl.data.messages import Progress
    from oneshot_fl.methods.merging.layers import as_matrix, set_matrix
    from oneshot_fl.methods.merging.means import measured, shares, start_from_mean
    from oneshot_fl.methods.merging.statistics import from_triangle

    start_from_mean(server)
    names = measured(server, "inputs")
    progress = Progress("layer", len(names))
    for done, name in enumerate(names, 1):
        layer = server.student.get_submodule(name)
        mean = as_matrix(layer).double()
        total, pull = mean.new_zeros(mean.shape[1], mean.shape[1]), torch.zeros_like(mean)
        clients = zip(shares(server), server.uploads, server.teachers.models, strict=True)
        for share, upload, model in clients:
            gram = share * from_triangle(upload[f"inputs/{name}"]).double()
            gram = (settings.off_diagonal * gram).diagonal_scatter(gram.diagonal())
            total += gram
            pull += (as_matrix(model.get_submodule(name)) - mean) @ gram
        total.diagonal().add_(RIDGE * (float(total.diagonal().mean()) or 1))
        set_matrix(layer, mean + torch.linalg.solve(total, pull, left=False))
        progress.update(done, name)
    return server.outcome(server.student)
