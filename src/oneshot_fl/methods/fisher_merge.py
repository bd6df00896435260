"""Fisher merging (Matena and Raffel, 2022): each weight leans to the clients that it matters to."""

from typing import TYPE_CHECKING, Any

from oneshot_fl.methods.merging import FisherSettings, UploadSize
from oneshot_fl.methods.register import register_method
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.server import Server

LEAST_FISHER = 1e-6


def upload(client: "Client", settings: FisherSettings, resume: Resume) -> dict[str, Any]:
    from oneshot_fl.methods.merging.statistics import measure

    fisher = measure(client, resume, lambda _: False, settings.backward_passes)
    return fisher | {"samples": len(client.samples)}


@register_method(
    "fisher_merge",
    revision=1,
    gets="models",
    upload=upload,
    upload_settings=FisherSettings,
    needs=["one_architecture", "same_start"],
    upload_work=lambda load: UploadSize(load, has_fisher=True).work_of_measuring(),
    work=lambda load: UploadSize(load, has_fisher=True).work_of_merging(0, 0),
    label="Fisher merge",
    look=("red", "v"),
)
def run(server: "Server") -> Outcome:
    from oneshot_fl.methods.merging.means import diagonal_sums, start_from_mean

    start_from_mean(server)
    for weight, fisher, pull in diagonal_sums(server):
        weight.copy_((pull / fisher).where(fisher >= LEAST_FISHER, weight))
    return server.outcome(server.student)
