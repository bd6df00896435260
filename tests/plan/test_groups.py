"""Short jobs that share a submission."""

import multiprocessing
import os
import signal
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from checkout import ROOT, tiny
from pipeline import run_all

from oneshot_fl.config.load import load_config, parse_config
from oneshot_fl.plan.cluster import load_cluster
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.progress import failures, state_of
from oneshot_fl.plan.submissions import GROUP, TOGETHER, plan_submissions
from oneshot_fl.stages import sequence
from oneshot_fl.stages.job import Job

CLUSTER = load_cluster(ROOT / "profiles/slurm/cluster.yaml")


class Submitted:
    """What Snakemake would submit, found as it finds it: by following inputs from a target."""

    def __init__(self, plan, ungrouped=(), **cluster):
        cluster = CLUSTER.model_copy(update=cluster)
        found = plan_submissions(plan, cluster, "cuda", Path("s"), ungrouped=ungrouped)
        self.targets = {row.job for study in plan.studies.values() for row in study.rows}
        self.makers = {job.marker: found[job.rule][job.name] for job in plan.pending()}
        for rule, folder in ((GROUP, "groups"), (TOGETHER, "packs")):
            self.makers |= {f"s/{folder}/{name}.done": each for name, each in found[rule].items()}
        self.behind = cache(self.behind)
        self.paths = set().union(*(self.behind(job.marker) for job in self.targets))
        self.all = [self.makers[path] for path in self.paths]

    def behind(self, path):
        inputs = self.makers[path].inputs.values()
        paths = {one for each in inputs for one in (each if isinstance(each, list) else [each])}
        return {path}.union(*map(self.behind, paths & self.makers.keys()))

    def results(self, path):
        job = self.makers[path].job
        return [Job.from_plain(m["job"]).marker for m in job] if isinstance(job, list) else [path]


def small_plan(folder, methods=("average", "nn", "fusefl"), top=None, **override):
    study = {"vary": {"seed": [90, 91], "fusefl.stages": [2, 4]}, "methods": list(methods)}
    config = tiny(
        {"results_dir": folder, "studies": {"mine": study}}, top or {}, epochs=4, **override
    )
    return Plan(parse_config(config))


def test_the_full_plan_needs_a_third_of_the_gpu_submissions_and_no_gpus_memory(tmp_path):
    alone = {"results_dir": tmp_path, "clients_per_job": 1}
    plan = Plan(load_config([ROOT / "config/config.yaml"], alone))
    submitted = Submitted(plan).all
    assert 3 * sum(each.gpu for each in submitted) <= sum(bool(j.gpu_load) for j in plan.jobs())
    assert max(each.memory_mb for each in submitted) < 16_000


@pytest.mark.parametrize("at_once", [1, 2, None])
@pytest.mark.parametrize("seconds", [0, 7, 13, 20, 45, 1800])
def test_a_target_runs_just_the_jobs_that_it_needs_each_once_and_in_order(
    tmp_path, seconds, at_once
):
    plan = small_plan(tmp_path, top={"clients_per_job": at_once}, clients=5)
    submitted = Submitted(plan, group_minutes=seconds / 60)
    jobs = {job.marker: job for job in plan.jobs()}
    assert Counter(r for path in submitted.paths for r in submitted.results(path)) == Counter(
        [*jobs]
    )

    def needed(job):
        return {job.marker}.union(*map(needed, job.after))

    needed = cache(needed)
    for target in submitted.targets:
        run = {r for path in submitted.behind(target.marker) for r in submitted.results(path)}
        assert run == needed(target)
    groups = [path for path in submitted.paths if "/groups/" in path]
    assert bool(groups) == bool(seconds) or at_once != 1
    for path in groups:
        group, results = submitted.makers[path], submitted.results(path)
        assert group.seconds <= seconds
        earlier = {r for one in submitted.behind(path) - {path} for r in submitted.results(one)}
        task_of = {result: m["task"] for result, m in zip(results, group.job, strict=True)}
        for result, member in zip(results, group.job, strict=True):
            assert set(group.gpus) <= set(member["job"]["execution"]["gpus"] or group.gpus)
            for one in jobs[result].after:
                assert one.marker in earlier or task_of[one.marker] in member["needs"]
            assert all(task < member["task"] for task in member["needs"])
        assert (
            bool(group.job[0]["job"]["execution"]["gpus"])
            == bool(group.job[-1]["job"]["execution"]["gpus"])
            == group.gpu
        )


def test_a_rule_or_result_that_a_flag_names_keeps_its_own_jobs(tmp_path):
    plan = small_plan(tmp_path)
    stage = next(job for job in plan.jobs() if job.rule == "train_stage")
    named = {job.marker for job in plan.jobs() if job.rule == "train_client"} | {stage.marker}
    assert named.isdisjoint(Submitted(plan).paths)
    assert named <= Submitted(plan, ungrouped={"train_client", stage.marker}).paths


def test_forced_members_run_in_their_group_though_their_results_exist(tmp_path):
    plan = run_all(tmp_path, {"methods": ["average"]})
    plan = Plan(plan.config.model_copy(update={"clients_per_job": 1}))
    clients = {job.marker for job in plan.force({"train_client"})}
    submitted = Submitted(plan)
    (group,) = (path for path in submitted.paths if "/groups/" in path)
    assert set(submitted.results(group)) == clients
    assert clients.isdisjoint(submitted.paths)


def test_clients_that_share_a_process_ask_for_its_core_and_its_own_memory_once(tmp_path):
    plan = small_plan(tmp_path, ["average"], {"clients_per_job": 2})
    (pack, *_), (alone, *_) = (
        plan_submissions(plan, CLUSTER, "cuda", tmp_path)[rule].values()
        for rule in (TOGETHER, "train_client")
    )
    assert pack.threads == alone.threads
    assert alone.memory_mb < pack.memory_mb < 1.1 * alone.memory_mb


@pytest.mark.parametrize(
    ("how", "ran", "cause"),
    [
        (signal.SIGKILL, [0, 1, 2], "Killed by SIGKILL"),  # its sibling runs; their fusion does not
        (signal.SIGTERM, [0, 1], "Killed by SIGTERM"),  # sent to the group, as by scancel
    ],
)
def test_a_member_that_dies_is_named_and_loses_no_other(tmp_path, monkeypatch, how, ran, cause):
    plan = small_plan(tmp_path, ["fusefl"], {"clients_per_job": 1}, clients=3)
    members = max((each.job for each in Submitted(plan).all if type(each.job) is list), key=len)
    members = [member | {"job": member["job"] | {"execution": {"gpus": {}}}} for member in members]
    by_result = {job.result: job for job in plan.jobs()}
    jobs = [by_result[Job.from_plain(member["job"]).result] for member in members]

    def run_job(frozen, log):
        folder = Job.from_plain(frozen).folder
        folder.note_attempt({"log": log, "slurm_job": None, "host": "here"})
        if log == members[1]["log"]:
            os.kill(os.getpid() if how == signal.SIGKILL else os.getppid(), how)
            signal.pause()
        folder.result.touch()

    monkeypatch.setattr(sequence, "run_job", run_job)
    log = tmp_path / "group.log"
    fork = multiprocessing.get_context("fork")
    group = fork.Process(target=sequence.run_sequence, args=(members, log))
    group.start()
    group.join()
    assert group.exitcode == 1
    states = dict.fromkeys(ran, "done") | {1: "failed"}
    assert [state_of(job, plan.freshness) for job in jobs] == [
        states.get(i, "waiting") for i in range(len(jobs))
    ]
    (failure,) = failures(jobs, plan.freshness)
    assert (cause in failure.cause, failure.logs) == (True, [members[1]["log"]])
