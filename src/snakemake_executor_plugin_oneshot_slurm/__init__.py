"""The Snakemake executor `oneshot-slurm`: its Slurm executor, fitted to real clusters.

It holds back the jobs that Slurm refuses for now, gives up on those that Slurm has lost, and lets
each job save its state before it is ended. It takes the Slurm plugin's flags and resources.

Snakemake imports this package as it starts, before a workflow has chosen which checkout of
`oneshot_fl` to run. So `oneshot_fl` is imported only inside the methods.
"""

import asyncio
import io
import os
import re
import shlex
import signal
import sys
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.validation import validate_slurm_extra
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_executor_plugins.settings import ExecutorSettingsBase

if TYPE_CHECKING:
    from oneshot_fl.cluster.slurm import Refusal

WARNING_SECONDS = 60
RELAY = Path(__file__).with_name("relay.py")
SHOWN = ("runtime", "mem_mb", "gpu", "gpu_model", "gres", "constraint", "slurm_account")

common_settings = plugin.common_settings


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    """The Slurm plugin's settings. As a subclass's, its flags would each get another name."""

    def __new__(cls) -> Any:
        from snakemake.cli import parse_args

        with redirect_stderr(io.StringIO()):  # it would name the profile again
            _, arguments = parse_args(sys.argv[1:])
        settings = ExecutorPluginRegistry().get_plugin("slurm").get_settings(arguments)
        if settings.array_jobs:
            raise WorkflowError("Leave out --slurm-array-jobs. Short jobs share a submission.")
        return settings


class Executor(plugin.Executor):
    next_seconds_between_status_checks: float

    def __init__(self, workflow: Any, logger: Any) -> None:
        from oneshot_fl.cluster.waiting_list import WaitingList

        # These come first, since Snakemake starts to check on jobs before the executor is whole.
        self.waiting, self.waiting_lock = WaitingList(self.sbatch, self.give_up), threading.Lock()
        self.partitions: dict[Any, str] = {}
        self.given_up: dict[Any, Refusal] = {}
        self.errors: dict[Refusal, str] = {}
        self.closed = False
        self.on_sigterm: Any = None
        # Within a job, the plugin would drop even the variables that say where Slurm is.
        self.own_job = os.getenv("SLURM_JOB_ID")
        for name in [*os.environ] if self.own_job else ():
            if name.startswith("SLURM_") and not name.startswith("SLURM_CONF"):
                del os.environ[name]
        super().__init__(workflow, logger)

    def run_jobs(self, jobs: list[Any]) -> None:
        # Snakemake sets its own handler after it has made the executor.
        if not self.on_sigterm and threading.current_thread() is threading.main_thread():
            self.on_sigterm = signal.signal(signal.SIGTERM, self.stop_submitting)
        for job in jobs:
            if job in self.given_up:
                self.fail(job)
            else:
                self.run_job_pre(job)
                self.run_job(job)

    def stop_submitting(self, *arguments: Any) -> None:
        """After SIGTERM, Snakemake waits for its jobs, and counts those that wait here."""
        self.closed = True
        self.on_sigterm(*arguments)

    def run_job(self, job: Any) -> None:
        from oneshot_fl.cluster.waiting_list import QueueRequest

        partitions = "".join(shlex.split(self.get_partition_arg(job))[1:])
        size = (job.threads, *map(job.resources.get, (*SHOWN, "slurm_extra")))
        with self.waiting_lock:
            self.waiting.offer(QueueRequest(job, partitions, size, job.priority))

    def sbatch(self, job: Any, partitions: str) -> None:
        from oneshot_fl.cluster import slurm

        if self.closed:
            return self.workflow.scheduler.error_callback(job)
        self.partitions[job], settings = partitions, self.executor_settings
        validate_slurm_extra(job)
        name = "" if job.is_group() else "_".join(job.wildcards).replace("/", "_")
        (logs := self.slurm_logdir / f"rule_{job.name}" / name).mkdir(parents=True, exist_ok=True)
        # `sbatch` checks the account. The plugin would ask Slurm's database for each job.
        accounts = re.findall(r"[^,\s]+", str(job.resources.get("slurm_account") or ""))
        parts = {
            "run_uuid": self.run_uuid,
            "slurm_logfile": f"{str(logs).replace('%', '%%')}/%j.log",
            "comment_str": f"rule_{job.name}_wildcards_{name}",
            "account": f"-A {shlex.quote(accounts[0])}" if accounts else "",
            "partition": f"-p {shlex.quote(partitions)}" if partitions else "",
            "workdir": self.workflow.workdir_init,
        }
        excluded = set(re.findall(r"[^,\s]+", settings.exclude_failed_nodes or ""))
        call = get_submit_command(job, parts, settings=settings, failed_nodes=excluded)
        relay = [self.get_python_executable(), str(RELAY), self.format_job_exec(job)]
        script = f"trap '' USR1; exec {shlex.join(relay)}"
        words = [*slurm.gres_options(job.resources), f"--signal=B:USR1@{WARNING_SECONDS}"]
        words.append("/dev/stdin" if settings.pass_command_as_script else f"--wrap={script}")
        command = f"exec {call} {shlex.join(words)}"
        number = slurm.job_number(slurm.ask("/bin/sh", "-c", command, stdin=f"#!/bin/sh\n{script}"))
        log = logs / f"{number}.log"
        self.logger.info(f"Job {job.jobid} has been submitted as Slurm job {number} (log: {log}).")
        self.report_job_submission(SubmittedJobInfo(job, number, {"slurm_logfile": log}))

    def format_job_exec(self, job: Any) -> str:
        """Without the config, which may be edited during the run. Jobs read the frozen plan."""
        from oneshot_fl.cli.project import PROJECT

        command, flags = super().format_job_exec(job), self.workflow.spawned_job_args_factory
        if Path(self.snakefile).resolve().parent not in (PROJECT, PROJECT / "workflow"):
            return command  # a workflow that imports ours needs its own config
        entries = flags.workflow_property_to_arg("config_settings.config_args", flag="--config")
        return command.replace(flags.get_configfiles_arg(), "", 1).replace(entries, "", 1)

    def additional_general_args(self) -> str:
        """A job runs in its batch script. The plugin would start `srun` and a second Snakemake."""
        return ""

    def give_up(self, job: Any, refusal: "Refusal") -> None:
        from oneshot_fl.plan.events import say

        if refusal not in self.errors:
            asked = f"partition {self.partitions.get(job) or 'unset'}, " + ", ".join(
                f"{key} {value}" for key in SHOWN if (value := job.resources.get(key))
            )
            self.errors[refusal] = f"Error: Slurm refused {job.name} ({asked}): {refusal}"
            say(self.errors[refusal])
        self.given_up[job] = refusal
        if refusal.verdict != "skip":
            self.closed = True
            self.workflow.scheduler.exit_gracefully()  # the jobs that Slurm has taken still finish
        self.fail(job)

    def fail(self, job: Any) -> None:
        """A refused job's retries fail here too, unsent, since they would only ask for more."""
        if job.attempt > job.restart_times and not self.closed:
            self.report_job_error(SubmittedJobInfo(job), msg=f"{self.given_up[job]} ")
        else:
            self.workflow.scheduler.error_callback(job)

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        # In a thread, since submitting may start an event loop of Snakemake's own.
        for info in await asyncio.to_thread(self.look_at_queue, active_jobs):
            yield info

    def look_at_queue(self, active_jobs: list[SubmittedJobInfo]) -> list[SubmittedJobInfo]:
        """Report the jobs that have ended, offer those that wait, and return the rest."""
        from oneshot_fl.cluster import slurm

        settings = self.workflow.executor_settings
        try:
            listed = slurm.own_jobs() if active_jobs or self.partitions else {}
        except slurm.SlurmError as error:  # a busy controller does not mean that jobs have ended
            self.waiting.say_once(f"Warning: `squeue` failed, and is tried again: {error}")
            listed = None
        active, pending = [], Counter[str]()
        for info in active_jobs:
            number = str(info.external_jobid)
            state = "UNLISTED" if listed is None else listed.get(number)
            with_accounts = settings.status_command == "sacct"
            state = state or slurm.state_of_unlisted(number, with_accounts=with_accounts)
            if not self.report_if_ended(info, state):
                active.append(info)
                pending[self.partitions[info.job]] += state.startswith("PENDING")
        others = listed is None or any(
            number != self.own_job and not slurm.has_ended(each) for number, each in listed.items()
        )
        with self.waiting_lock:
            self.waiting.next_round(busy=bool(active), others=others, pending=pending)

        # While no job ends, look ever less often.
        pause = settings.init_seconds_before_status_checks
        if active and len(active) == len(active_jobs):
            step = self.workflow.remote_execution_settings.seconds_between_status_checks
            longer = min(self.next_seconds_between_status_checks + step, slurm.LONGEST_PAUSE)
            pause = max(pause, longer)
        self.next_seconds_between_status_checks = pause
        return active

    def report_if_ended(self, info: SubmittedJobInfo, state: str) -> bool:
        """`state` may have a reason, as in `PENDING Priority` or `CANCELLED by 1000`."""
        from oneshot_fl.cluster import slurm

        number, log = str(info.external_jobid), (info.aux or {})["slurm_logfile"]
        if state.startswith("COMPLETED"):
            self.report_job_success(info)
            if not self.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
            return True
        if is_lost := slurm.LOST.search(state):
            slurm.cancel(number)
        if is_lost or slurm.has_ended(state):
            message = f"Slurm job {number} ended as {state.removesuffix(' None')}. "
            self.report_job_error(info, msg=message, aux_logs=[str(log)])
            return True
        refusal = slurm.read_refusal(state.removeprefix("PENDING "))
        if state.startswith("PENDING") and refusal.verdict in ("skip", "stop"):
            self.waiting.say_once(f"Warning: Slurm may never start some jobs: {refusal}")
        return False

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """By the run's name, as `active_jobs` lacks those that are being submitted or checked."""
        from oneshot_fl.cluster import slurm

        self.closed = True
        with self.waiting_lock:
            slurm.ask("scancel", f"--user={os.getuid()}", f"--name={self.run_uuid}")

    def shutdown(self) -> None:
        from oneshot_fl.plan.events import say

        self.closed = True
        super().shutdown()
        for message in self.errors.values():
            say(f"\n{message}\n")
