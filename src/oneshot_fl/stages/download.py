"""Fetches a built-in dataset's official files."""

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.stages.cost import cost_of_reading
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> Job:
    dataset = run.settings.data.dataset
    return run.add(download_dataset, dataset, RunSettings(dataset=dataset), {})


# Checksums make a download the same for any code.
@register_stage(
    "downloads", revision=1, plan=_plan, cost=cost_of_reading, local=True, has_code=False
)
def download_dataset(job: Job, resume: Resume) -> Product:
    from oneshot_fl.data.download import download

    download(job.settings.data.dataset, job.folder.path / "files")
    return Product({}, {})
