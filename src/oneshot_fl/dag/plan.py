"""The jobs behind every run. Runs that need the same work share its job."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache

from oneshot_fl.config.identity import Job
from oneshot_fl.config.root import Config
from oneshot_fl.config.studies import Run, expand_studies
from oneshot_fl.config.weights import weights_kind
from oneshot_fl.dag.groundwork import Groundwork
from oneshot_fl.dag.job_set import JobSet
from oneshot_fl.dag.method_jobs import Chain
from oneshot_fl.runtime.hub import why_unreachable


@dataclass(frozen=True)
class Row:
    """A run with the job that gives its result, or the reason why it has none."""

    run: Run
    job: Job | None
    missing: str | None = None
    weights: Job | None = None


@dataclass(frozen=True)
class PlannedStudy:
    axes: list[str]
    rows: list[Row]


class Plan:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.root = config.results_dir
        self.store = self.root / "store"
        self._groundwork = Groundwork(config, JobSet(self.store, config.keep_old_results))
        self._why_unreachable = cache(why_unreachable)
        self.studies = {
            name: PlannedStudy(study.axes, [self._row(run) for run in study.runs])
            for name, study in expand_studies(config, self._groundwork.clients_in).items()
        }

    def jobs(self, *studies: str, descend: Callable[[Job], bool] = lambda job: True) -> list[Job]:
        """The jobs of these studies, or of all, each after those that it needs."""
        found: dict[Job, None] = {}

        def visit(job: Job) -> None:
            if job not in found:
                for earlier in job.upstream() if descend(job) else ():
                    visit(earlier)
                found[job] = None

        for name in studies or self.studies:
            for row in self.studies[name].rows:
                if row.job:
                    visit(row.job)
        return list(found)

    def pending(self, *studies: str) -> list[Job]:
        """The jobs that would run. A deleted file is not remade while nothing needs it."""
        needed = self.jobs(*studies, descend=lambda job: not job.finished)
        return [job for job in needed if not job.finished]

    def forced(self, names: Collection[str]) -> set[Job]:
        """The jobs that these rule names or result paths name, and all that follow from them."""
        forced: set[Job] = set()
        for job in self.jobs():
            if job.rule in names or job.result in names or not forced.isdisjoint(job.upstream()):
                forced.add(job)
        return forced

    def _row(self, run: Run) -> Row:
        values = self._groundwork.with_content(run.settings)
        values["weights"], weights = self._groundwork.weights(values, run.threads)
        values.pop("pretraining", None)  # `weights` now stands for it
        start = {"weights": weights} if weights else {}
        job = Chain(self._groundwork, run.method, values, start, run.threads).last_job()
        may_skip = self.config.if_hub_unreachable == "skip" and not job.finished
        if may_skip and weights and not weights.finished:
            name = run.settings["weights"]
            if weights_kind(name) == "hub" and (reason := self._why_unreachable(name)):
                return Row(run, None, reason)
        return Row(run, job, weights=weights)
