"""One call of `snakemake`, as its main process lives it: plan, start, finish."""

import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Sequence, Set
from contextlib import ExitStack, suppress
from pathlib import Path

from oneshot_fl.config.code import PACKAGE
from oneshot_fl.config.root import Config
from oneshot_fl.errors import UserError
from oneshot_fl.papers import PAPER_TARGETS
from oneshot_fl.plan.checks import check_precision
from oneshot_fl.plan.cluster import Cluster
from oneshot_fl.plan.events import LISTENING, Clock, JobName, say, send
from oneshot_fl.plan.memory import Memory
from oneshot_fl.plan.own_models import check_jobs
from oneshot_fl.plan.ownership import claim_folder, record_studies
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.progress import failures, note_failure, state_of
from oneshot_fl.plan.report_jobs import outdated_reports
from oneshot_fl.plan.schedule import Schedule
from oneshot_fl.plan.submissions import (
    Submission,
    plan_submissions,
    report_submissions,
    resolve_device,
)
from oneshot_fl.plan.targets import NOT_NEEDED, scope_of
from oneshot_fl.stages import fork_server
from oneshot_fl.stages.client import train_client
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.pretraining import pretrain_model
from oneshot_fl.stages.rescoring import NO_CURVE, lacks_curve, rescore
from oneshot_fl.stages.weights import fetch_weights
from oneshot_fl.store.job_folder import MARKER
from oneshot_fl.store.locks import try_lock
from oneshot_fl.store.results import Result
from oneshot_fl.training.machine import visible_gpus

FROZEN_SCHEDULE = "ONESHOT_FL_SCHEDULE"
PASSED_ON = (FROZEN_SCHEDULE, "PYTHONPATH")
MAX_UNASKED_CPU_HOURS = 24
PAPER_STUDIES = {"baselines", *(name for names in PAPER_TARGETS.values() for name in names)}


class Invocation:
    def __init__(
        self, config: Config, cluster: Cluster | None, targets: Sequence[str] = ()
    ) -> None:
        if cluster and (unsafe := set(str(config.results_dir)) & set("'\"`$\\")):
            raise UserError(
                f"results_dir contains {min(unsafe)}, which Snakemake would hand to a cluster "
                "job's shell unquoted. Choose a path without quotes, $ or backslashes."
            )
        self._targets = targets
        plan = self._take(Plan(config))
        self.device = resolve_device(config.device, cluster)
        check_precision(plan.pending(), self.device)
        scratch = plan.store / "runs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self._forced: set[Job] = set()
        self.schedule = Schedule(plan.root, scratch, cluster, {})
        self._submit(forced=set(), ungrouped=set())
        self._held = ExitStack()
        self._warned: set[str] = set()
        if unlisted := [
            name for name in config.studies if name not in (*config.run, *PAPER_STUDIES)
        ]:
            say(f"Not listed in `run`, so not built: {', '.join(unlisted)}.")
        reasons = {row.missing for study in plan.studies.values() for row in study.rows}
        for reason in reasons - {None, NOT_NEEDED}:
            say(f"{reason}. Runs that need it are left out, and marked as missing in the report.")

    def _take(self, whole: Plan) -> Plan:
        """The store's records list the whole studies, whatever part of them the targets need."""
        self._whole, self._scope = whole, scope_of(whole, self._targets)
        self.plan, self.report_jobs = self._scope.plan, self._scope.report_jobs
        return self.plan

    def follow_flags(self, forced: Set[str], ungrouped: Set[str]) -> None:
        """Each names rules or files: those to compute again, and those to submit on their own."""
        if train_client.rule in forced and any(job.stage is rescore for job in self.plan.jobs()):
            self._take(Plan(self.plan.config, forced))
        if forced:
            self._forced = self.plan.force(forced, among=self._scope.shown)
        rules = self.schedule.submissions.keys()
        splits_groups = any(name in rules or name.endswith(f"/{MARKER}") for name in ungrouped)
        if forced or (splits_groups and (self.schedule.cluster or self.device == "cuda")):
            self._submit(forced, ungrouped)

    def _submit(self, forced: Set[str], ungrouped: Set[str]) -> None:
        plan, schedule = self.plan, self.schedule
        schedule.submissions = plan_submissions(
            plan, schedule.cluster, self.device, schedule.scratch, ungrouped=ungrouped
        )
        self._outdated = outdated_reports(self.report_jobs, plan.freshness, forced)
        schedule.submissions |= report_submissions(plan, self.report_jobs, self._outdated)

    def outdated_files(self) -> list[str]:
        """The outputs of the jobs that must run if they are needed, whatever Snakemake finds."""
        unfinished = (job for job in self.plan.jobs() if job not in self.plan.finished)
        return [file for job in (*unfinished, *self._outdated) for file in job.outputs]

    def start(
        self,
        jobs: Iterable[JobName],
        *,
        elsewhere: bool = False,
        may_fork: bool = False,
        force: bool = False,
    ) -> None:
        """Last checks, then freeze the schedule. `jobs` are the rules and names that will run.

        `elsewhere` says that they run on other machines than this one, and `may_fork` that those on
        this one run in this Python. With `force`, tables and figures replace a user's own files.
        """
        jobs, schedule = list(jobs), self.schedule
        submissions = {
            (rule, name): schedule.submissions[rule][name]
            for rule, name in jobs
            if rule in schedule.submissions
        }
        self._check_hardware(list(submissions.values()), elsewhere)
        self._jobs = {(job.rule, job.name): job for job in self.plan.jobs()}
        members = [job for name in jobs for job in self._members(name)]
        knows_machines = schedule.cluster or not elsewhere
        memory = Memory(self.device, schedule.cluster) if knows_machines else None
        check_jobs(self.plan, members, memory)
        if not (lock := try_lock(self.plan.store / "workflow.lock")):
            raise UserError(
                f"Another workflow is writing to {self.plan.root}. Wait for it, stop it, "
                "or set another `results_dir`."
            )
        self._held.enter_context(lock)
        self._held.callback(shutil.rmtree, schedule.scratch, ignore_errors=True)
        claim_folder(self._whole, self.report_jobs, force=force)
        for job in members:
            if state_of(job, self.plan.freshness) == "failed":
                job.folder.attempt.unlink(missing_ok=True)
            if job in self._forced:
                job.folder.start_over()
        frozen = schedule.scratch.absolute() / "schedule.json"
        schedule.freeze(frozen, jobs)
        os.environ[FROZEN_SCHEDULE] = str(frozen)
        # Jobs run the planned code, in a conda environment too. A link spares them its neighbours.
        folder = PACKAGE.parent
        if folder.name != "src":
            folder = frozen.parent
            with suppress(OSError):  # with no links, only a conda environment will miss it
                (folder / PACKAGE.name).symlink_to(PACKAGE)
        paths = [str(folder), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if may_fork:
            self._held.enter_context(fork_server.serving())
        self._clock = Clock(
            {job: submissions[job].seconds if job in submissions else 0 for job in jobs}
        )
        send("start", log=(self.plan.root / "logs" / "snakemake.log").absolute())
        self._warn_about_weights()
        if any(map(lacks_curve, members)):
            say(NO_CURVE)

    def _members(self, name: JobName) -> list[Job]:
        """The jobs of the store behind one of Snakemake's, which may be a group."""
        if name in self._jobs:
            return [self._jobs[name]]
        submission = self.schedule.submissions.get(name[0], {}).get(name[1])
        group = submission.job if submission and isinstance(submission.job, list) else []
        members = (Job.from_plain(member["job"]) for member in group)
        return [self._jobs[job.rule, job.name] for job in members]

    def job_started(self, job: JobName) -> None:
        self._clock.start(job)
        send("progress", **self._clock.reading())

    def job_finished(self, job: JobName) -> None:
        self._clock.finish(job)
        send("progress", **self._clock.reading())
        if job[0] in (fetch_weights.rule, pretrain_model.rule):
            self._warn_about_weights()

    def job_failed(self, job: JobName) -> None:
        self._clock.stop(job)
        members, log = self._members(job), f"{self.plan.root}/logs/{job[0]}/{job[1]}.log"
        if not any(member.folder.last_attempt() for member in members):  # else the rest only wait
            for member in members:
                note_failure(member, self.plan.freshness, log)
        send("say", message=f"An attempt at {job[0]} failed. Its log: {log}")

    def _warn_about_weights(self) -> None:
        """As soon as the weights are there, and so before their clients have trained."""
        rows = (row for study in self.plan.studies.values() for row in study.rows)
        waiting = (row.weights for row in rows if row.job and row.job not in self.plan.finished)
        for weights in set(filter(None, waiting)):
            with suppress(UserError):  # not there yet, or damaged, which its jobs will report
                for note in set(Result(weights.result).info.get("notes", ())) - self._warned:
                    self._warned.add(note)
                    say(f"Warning: {note}")

    def _check_hardware(self, submissions: list[Submission], elsewhere: bool) -> None:
        if self.schedule.cluster:
            return
        unasked = (self.plan.config.device, self.device) == ("auto", "cpu")
        if elsewhere and unasked:
            say("This machine has no GPU, so jobs train on CPUs. For GPUs, set `device: cuda`.")
        if any(each.gpu for each in submissions) and not elsewhere and not visible_gpus():
            raise UserError("device is cuda, but `nvidia-smi` shows no GPU. Set `device: cpu`.")
        hours = sum(each.seconds * each.threads for each in submissions) / 3600
        if unasked and hours > MAX_UNASKED_CPU_HOURS:
            raise UserError(
                f"This machine has no GPU, and the plan has {len(submissions):,} jobs that would "
                f"take about {hours:,.0f} CPU-hours. Choose one:\n"
                "  a smaller run    --configfile config/demo.yaml (or quick.yaml, figure1.yaml)\n"
                "  a cluster        --profile profiles/slurm\n"
                "  this CPU anyway  --config device=cpu"
            )

    def close(self) -> None:
        """End the fork server, remove the frozen schedule, and give up the lock."""
        self._held.close()

    def finish(self, *, succeeded: bool, has_report: bool = False) -> None:
        if succeeded:
            if os.access(self.plan.store, os.W_OK):
                record_studies(self._whole)  # a run with nothing to do has not started
            root = self.plan.root.absolute()
            table = root / next(iter(self.plan.studies)) / "summary.md"
            files, report = [Path(f).absolute() for f in self._scope.files], root / "report.html"
            send("end", report=has_report and report, table=table, files=files)
            for line in [*files, *[f"Report: {report}"] * has_report]:
                if LISTENING not in os.environ:
                    say(str(line))
            return
        self.plan.force(())
        for failure in failures(self.plan.jobs(), self.plan.freshness):
            print(f"\n{failure}", file=sys.stderr, flush=True)


def frozen_schedule() -> Schedule:
    return Schedule.thaw(Path(os.environ[FROZEN_SCHEDULE]))
