"""FedDF's images: another dataset's, without their labels."""

from oneshot_fl.methods.feddf import FedDFSettings
from oneshot_fl.training.distillation import Curriculum, Lessons, Pool
from oneshot_fl.training.server import Server


class OtherImages(Curriculum):
    def __init__(self, server: Server, settings: FedDFSettings) -> None:
        assert server.unlabelled is not None
        self.pool, self.settings = Pool(server, server.unlabelled), settings
        if server.step.augment == "none":
            self.pool.label(slice(None))

    def lessons(self, epoch: int, skip: int) -> Lessons:
        steps = range(epoch * self.settings.steps + skip, (epoch + 1) * self.settings.steps)
        return self.pool.lessons(len(self.pool.images), self.settings.batch_size, steps)
