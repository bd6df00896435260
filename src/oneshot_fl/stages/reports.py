"""The stages that write tables, figures and the page.

Their paths are fixed, so each job leaves a fingerprint: digests of its recipe, of what it read
and of what it wrote. It is current while they match. File times play no part in that.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name

from oneshot_fl.config.identity import digest
from oneshot_fl.stages.cost import START_SECONDS, Cost
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.stage import Stage, register_stage
from oneshot_fl.store.files import file_digest, write_text
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume

Digests = Callable[[Path], str]


def draw(job: Job) -> None:
    assert job.drawing
    resolve_name(job.drawing.function)(**job.drawing.arguments)


def written_by(job: Job) -> list[str]:
    return job.outputs + (job.drawing.side_outputs if job.drawing else [])


def fingerprint_file(job: Job) -> Path:
    return job.store / job.stage.folder / f"{job.rule}.{job.name}"


def _sources(job: Job, headers: Sequence[str | None], digest_of: Digests) -> str:
    assert job.drawing
    read = [digest_of(Path(path)) for path in job.inputs["files"]]
    return digest([job.drawing.recipe, headers, read])


def _products(job: Job, digest_of: Digests) -> str:
    return " ".join(digest_of(Path(path)) for path in written_by(job))


def changed_files(job: Job) -> list[Path]:
    """Those of its files that are no longer as it drew them."""
    if not fingerprint_file(job).exists():
        return []
    drawn, paths = fingerprint_file(job).read_bytes().split(), map(Path, written_by(job))
    return [path for path in paths if path.is_file() and file_digest(path).encode() not in drawn]


def matches_fingerprint(job: Job, headers: Sequence[str | None], digest_of: Digests) -> bool:
    """`headers` are the digests of its results' headers, which planning has already read."""
    try:
        now = f"{_sources(job, headers, digest_of)} {_products(job, digest_of)}"
        return fingerprint_file(job).read_bytes() == now.encode()
    except FileNotFoundError:
        return False


def _stage(rule: str, *files: str) -> Stage:
    def run(job: Job, resume: Resume) -> Product:
        fingerprint_file(job).unlink(missing_ok=True)
        # A header holds the fingerprint of its arrays, and numbers of its own, such as the time.
        headers = [digest(Result(path).info) for path in job.inputs["results"]]
        sources = _sources(job, headers, file_digest)  # first, so that a change meanwhile shows
        draw(job)
        write_text(fingerprint_file(job), f"{sources} {_products(job, file_digest)}")
        return Product({}, {})

    run.__name__ = rule
    cost = Cost(START_SECONDS, 5e8, 1e5)
    traits = {"revision": 1, "cost": lambda job, device: cost, "local": True, "files": files}
    return register_stage("stamps", **traits)(run)


def _files(stems: str, suffixes: str, place: str = "{name}/") -> list[str]:
    return [f"{place}{stem}.{suffix}" for stem in stems.split() for suffix in suffixes.split()]


collect_metrics = _stage(
    "collect_metrics",
    *_files("metrics curves splits confusion groups tuning", "csv"),
    *_files("study inputs", "json"),
)
plot_study = _stage("plot_study", *_files("accuracy confusion", "pdf png"))
tabulate_study = _stage("tabulate_study", *_files("summary comparison classes", "csv md tex"))
plot_partition = _stage("plot_partition", *_files("partition", "pdf png"))
plot_synthesis = _stage("plot_synthesis", *_files("synthesis", "pdf png"))
plot_figure = _stage("plot_figure", *_files("{name}", "pdf png csv", "figures/"))
tabulate_table = _stage("tabulate_table", *_files("{name}", "csv md tex", "tables/"))
report = _stage("report", "report.html")
