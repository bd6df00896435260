"""The jobs behind every run. Runs that need the same work share its job."""

from collections.abc import Callable, Collection, Set
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from oneshot_fl.config.registry import FROM_WEIGHTS
from oneshot_fl.config.root import Config
from oneshot_fl.config.weights import PRETRAINED, weights_kind
from oneshot_fl.methods import METHODS
from oneshot_fl.models.hub import why_unreachable
from oneshot_fl.plan.choice import LEFT_OUT, LeftOut, apply_choice
from oneshot_fl.plan.freshness import survey
from oneshot_fl.plan.studies import Run, expand_studies
from oneshot_fl.stages.backbone import fetch_backbone
from oneshot_fl.stages.client import plan_checkpoints
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.planner import JobSet, Planner
from oneshot_fl.stages.pretraining import pretrain_model
from oneshot_fl.stages.tuning import choose_candidate
from oneshot_fl.stages.weights import fetch_weights


@dataclass(frozen=True)
class Row:
    """A run with the job that gives its result, or the reason why it has none."""

    run: Run
    job: Job | None
    missing: str | None = None
    weights: Job | None = None
    candidates: list["Row"] = field(default_factory=list)
    """Those among which its job chooses."""


@dataclass(frozen=True)
class PlannedStudy:
    axes: list[str]
    rows: list[Row]
    tuned: list[str] = field(default_factory=list)


class Plan:
    def __init__(self, config: Config, forced: Set[str] = frozenset()) -> None:
        """The `forced` rules reuse nothing that was trained with another `test_size`."""
        self.config = config
        self.root = config.results_dir
        self.store = self.root / "store"
        self._jobs = JobSet(config, forced)
        self._why_unreachable = cache(why_unreachable)
        expanded = apply_choice(config.choice, expand_studies(config, self._clients_in))
        runs = (run for s in expanded.values() for run in s.runs if not isinstance(run, LeftOut))
        for run in (each for one in runs for each in one.candidates or [one]):
            if run.settings.ensemble.checkpoint == "learned":
                plan_checkpoints(self._planner(run))
        self.studies = {
            name: PlannedStudy(study.axes, [self._row(run) for run in study.runs], study.tuned)
            for name, study in expanded.items()
        }
        self.force(())

    def jobs(self, *studies: str, descend: Callable[[Job], bool] = lambda job: True) -> list[Job]:
        """The jobs of these studies, or of all, each after those that it needs."""
        found: dict[Job, None] = {}

        def visit(job: Job) -> None:
            if job not in found:
                for earlier in job.after if descend(job) else ():
                    visit(earlier)
                found[job] = None

        for name in studies or self.studies:
            for row in self.studies[name].rows:
                if row.job:
                    visit(row.job)
        return list(found)

    def pending(self, *studies: str) -> list[Job]:
        """The jobs that would run. A deleted file is not remade while nothing needs it."""
        needed = self.jobs(*studies, descend=lambda job: job not in self.finished)
        return [job for job in needed if job not in self.finished]

    @cached_property
    def tuning_jobs(self) -> set[Job]:
        """Those behind a candidate of `tune`."""
        found = set[Job]()
        rows = (row for study in self.studies.values() for row in study.rows if row.candidates)
        waiting = [job for row in rows if row.job for job in row.job.after]
        while waiting:
            if (job := waiting.pop()) not in found:
                found.add(job)
                waiting += job.after
        return found

    def reused(self) -> list[Job]:
        """The finished jobs, in order."""
        return [job for job in self.jobs() if job in self.finished]

    def force(self, names: Collection[str], among: Collection[Job] = ()) -> set[Job]:
        """Read the store, and count the jobs of these rules or markers as outdated.

        Given `among`, only those jobs are forced.
        """
        jobs = self.jobs()
        forced = {job for job in among or jobs if job.rule in names or job.marker in names}
        self.freshness = survey(jobs, forced, self.config.keep_old_results)
        self.finished = self.freshness.finished
        return forced

    def _clients_in(self, dataset: str) -> int:
        return self._jobs.dataset_source(dataset).get("clients", 0)

    def _row(self, run: Run) -> Row:
        if isinstance(run, LeftOut):
            return Row(run, None, LEFT_OUT)
        if run.candidates:
            return self._tuned_row(run)
        planner = self._planner(run)
        job, weights = planner.method.stage.plan(planner), planner.start.get("weights")
        may_skip = self.config.if_hub_unreachable == "skip" and not job.folder.result.exists()
        if may_skip and weights and not weights.folder.result.exists():
            name = run.settings.model.weights
            if weights_kind(name) == "hub" and (reason := self._why_unreachable(name)):
                return Row(run, None, reason)
        return Row(run, job, weights=weights)

    def _tuned_row(self, run: Run) -> Row:
        rows = [self._row(candidate) for candidate in run.candidates]
        if missing := next((row.missing for row in rows if row.missing), None):
            return Row(run, None, missing)
        job = choose_candidate.plan([self._planner(candidate) for candidate in run.candidates])
        return Row(run, job, weights=rows[0].weights, candidates=rows)

    def _planner(self, run: Run) -> Planner:
        settings = self._jobs.with_content(run.settings)
        return _with_start(Planner(self._jobs, METHODS[run.method], settings, run.threads))


def _with_start(run: Planner) -> Planner:
    """With the job that gives the starting weights, and with their content for their name."""
    settings = run.settings
    if settings.model.weights == "random":
        return run
    if settings.pretraining:
        job = pretrain_model.plan(run)
        settings = settings.changed(weights=PRETRAINED + job.name.partition("/")[0])
        return replace(run, settings=settings.without({"pretraining"}), start={"weights": job})
    if source := run.jobs.weights_source(settings.model.weights):
        run = run.changed(weights=f"file:{source.get('identity', source['digest'])}")
    if "max_tokens" in settings:
        run = run.changed(tokenizer=run.settings.model.weights)
    is_resnet = "model" in settings and settings.model.model != FROM_WEIGHTS
    stage = fetch_weights if is_resnet else fetch_backbone
    return replace(run, start={"weights": stage.plan(run, source)})
