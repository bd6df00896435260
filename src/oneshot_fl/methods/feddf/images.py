"""FedDF's images: another dataset's, without their labels."""

from oneshot_fl.methods.feddf import FedDFSettings
from oneshot_fl.training.distillation import Batches, Pool, TransferSet
from oneshot_fl.training.server import Server


class OtherImages(TransferSet):
    def __init__(self, server: Server, settings: FedDFSettings) -> None:
        assert server.unlabelled is not None
        self.pool, self.settings = Pool(server, server.unlabelled), settings
        if server.step.augment == "none":
            self.pool.label(slice(None))

    def student_batches(self, epoch: int, skip: int) -> Batches:
        steps = range(epoch * self.settings.steps + skip, (epoch + 1) * self.settings.steps)
        return self.pool.student_batches(len(self.pool.images), self.settings.batch_size, steps)
