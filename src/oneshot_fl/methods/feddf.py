"""FedDF (Lin et al., 2020): distil into the mean model, on another dataset's unlabelled images."""

from oneshot_fl.config.distillation import FedDFSettings
from oneshot_fl.methods.base import Outcome
from oneshot_fl.methods.fedavg_oneshot import outcome_of_student
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.adam import Adam
from oneshot_fl.training.distillation import Curriculum, Lessons, distil
from oneshot_fl.training.pool import Pool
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


def run(server: Server, settings: FedDFSettings, resume: Resume) -> Outcome:
    server.student.load_state_dict(server.teachers.mean_weights())
    images, adam = OtherImages(server, settings), Adam(server.student.parameters())
    return outcome_of_student(server, distil(server, images, adam, settings, resume, name="feddf"))
