"""Fetches a built-in dataset's official files."""

from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.cost import cost_of_reading
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.stage import register_stage


def _plan(run: Planner) -> Job:
    dataset = run.values["dataset"]
    return run.add(download_dataset, dataset, {"dataset": dataset}, {})


# Checksums make a download the same for any code.
@register_stage(
    "downloads", revision=1, plan=_plan, cost=cost_of_reading, local=True, has_code=False
)
def download_dataset(job: Job, resume: Resume) -> Product:
    from oneshot_fl.data.download import download

    download(job.settings.data.dataset, job.folder.path / "files")
    return Product({}, {})
