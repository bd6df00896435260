import os
import shutil
from itertools import takewhile
from pathlib import Path

import pytest
from checkout import tiny
from pipeline import run_plan
from planning import command, planned, pretend_to_run, saved
from rich.filesize import decimal

from oneshot_fl.errors import UserError
from oneshot_fl.plan.cleaning import take_inventory
from oneshot_fl.plan.ownership import claim_outputs, record_studies
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.stages.reports import draw
from oneshot_fl.store.files import write_text
from oneshot_fl.store.locks import try_lock

pytestmark = pytest.mark.slow
STORE = Path("results/store")


@pytest.fixture(autouse=True)
def configs(tmp_path, monkeypatch):
    """a.yaml, b.yaml and c.yaml have all run, each with a seed of its own, and left no record."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abc"):
        pretend_to_run(planned(saved(Path(f"{name}.yaml"), tiny(seed=seed))).pending())


def folders(*files):
    return {job.folder.path for file in files for job in planned(Path(file)).jobs()}


def files_under(folder):
    return {Path(parent, name) for parent, _, names in os.walk(folder) for name in names}


def clean(*words, **options):
    return command("clean", *words, "--unrecorded", **options)


def listed(listing, title):
    """The lines under a title, as each folder's owner."""
    lines = takewhile(lambda line: line[0] == " ", listing.split(title)[1].splitlines()[1:])
    return {STORE / line.split("  ")[-2]: line.split("  ")[-1].strip("()") for line in lines}


def started(file, config, finished=None):
    """As `run` does it. Returns the folders of the jobs that have finished."""
    plan = Plan(planned(saved(Path(file), config)).config.read_from([Path(file)], []))
    record_studies(plan)
    pretend_to_run(plan.pending()[:finished])
    return {job.folder.path for job in plan.jobs() if job.folder.path.exists()}


def named(study, **settings):
    config = tiny(**settings)
    return config | {"run": [study], "studies": {study: config["studies"]["mine"]}}


@pytest.mark.parametrize("finished", [None, 3])
def test_another_study_of_the_folder_stays_until_it_is_named(finished):
    first = started("mine.yaml", named("first", seed=7), finished)
    second = started("mine.yaml", named("second", seed=7, lr=0.3))
    owners = listed(listing := clean("mine.yaml", "--remove"), "Kept for other studies")
    assert owners.keys() == {job.parent for job in first - second}
    assert set(owners.values()) == {"first"}
    assert set(listed(listing, "config needs").values()) == {"second", "first, second"}
    assert set(take_inventory(STORE).jobs) == first | second
    assert "Did you mean" in clean("mine.yaml", "--study", "frist", "--remove", fails=True)
    command("clean", "mine.yaml", "--study", "first", "--study", "second", "--remove")
    assert set(take_inventory(STORE).jobs) == second


def test_an_edit_frees_the_old_jobs_but_not_those_of_a_namesake_in_another_config():
    before = set(take_inventory(STORE).jobs)
    namesake, old = started("other.yaml", tiny(seed=7)), started("mine.yaml", tiny(seed=[7, 8]))
    saved(Path("mine.yaml"), tiny(seed=9))
    assert "nothing to remove" in command("clean", "mine.yaml", "--remove")  # it has not run yet
    new = started("mine.yaml", tiny(seed=9))
    owners = listed(command("clean", "mine.yaml", "--remove"), "To remove")
    assert owners == {job.parent: "mine, before an edit" for job in old - namesake}
    assert set(take_inventory(STORE).jobs) == before | namesake | new


def test_jobs_of_no_record_stay_unless_asked():
    before = files_under(STORE)
    owners = listed(command("clean", "a.yaml", "--remove"), "may use them")
    assert owners.keys() == {job.parent for job in folders("b.yaml", "c.yaml") - folders("a.yaml")}
    assert files_under(STORE) >= before


def test_a_study_with_tables_and_no_record_keeps_all_that_they_were_made_from():
    config = named("first", model="mlp", train_size=60, epochs=1)
    config["studies"]["first"] |= {"methods": ["average"], "tune": {"lr": [0.01, 0.02]}}
    plan = run_plan(planned(saved(Path("first.yaml"), config)))
    (job,) = (job for job in plan_report_jobs(plan, plan.root) if job.rule == "collect_metrics")
    draw(job)
    assert set(listed(clean("a.yaml", "--remove"), "other studies").values()) == {"first"}
    assert set(take_inventory(STORE).jobs) == folders("a.yaml", "first.yaml")


@pytest.mark.parametrize("name", ["report.html", "mine/metrics.csv"])
def test_a_run_replaces_a_users_file_only_by_force(name):
    plan = planned(Path("a.yaml"))
    jobs, own = plan_report_jobs(plan, plan.root), plan.root / name
    write_text(own, "mine")
    for _ in range(2):
        with pytest.raises(UserError, match=f"would replace {own}.*--force"):
            claim_outputs(plan, jobs)
    claim_outputs(plan, jobs, force=True)
    claim_outputs(plan, jobs)  # from then on it is the workflow's


def test_it_lists_and_only_when_told_removes_what_no_config_needs():
    before, doomed = files_under(STORE), folders("c.yaml") - folders("a.yaml", "b.yaml")
    outside = min(doomed) / "result.safetensors"
    Path("backup").hardlink_to(outside)  # so removing it frees nothing
    size = sum((job / outside.name).stat().st_size for job in doomed) - outside.stat().st_size
    listing = clean("a.yaml", "b.yaml")
    assert f"Add --remove to free {decimal(size)}." in listing
    assert listed(listing, "To remove").keys() == {job.parent for job in doomed}
    assert files_under(STORE) == before

    clean("--configfile", "a.yaml", "b.yaml", "--remove")
    assert {file.parent for file in before - files_under(STORE)} == doomed
    assert not any(job.parent.exists() for job in doomed)
    assert not planned(Path("a.yaml")).pending() and not planned(Path("b.yaml")).pending()
    assert "nothing to remove" in clean("a.yaml", "b.yaml")


def test_it_leaves_links_strangers_and_files_that_a_config_reads():
    (client, linked, holder, *_), elsewhere = (
        sorted(job for job in folders("b.yaml", "c.yaml") if "clients" in job.parts),
        Path("elsewhere").absolute(),
    )
    shutil.copytree(client, elsewhere / "x-0123456789ab" / client.name)
    for copy in (f"{client}.bak", client.parent.with_name("my copy") / client.name, STORE / "mine"):
        shutil.copytree(client, copy)
    (client.parent / "photos-20240101").mkdir()
    (client.parent / "photos-20240101/a.jpg").touch()
    (STORE / "students").symlink_to(elsewhere)
    (STORE / "clients/x-0123456789ab").symlink_to(elsewhere / "x-0123456789ab")
    (client / "link").symlink_to(elsewhere)
    shutil.rmtree(linked)
    linked.symlink_to(elsewhere / "x-0123456789ab" / client.name)
    saved(Path("d.yaml"), tiny(weights=str(holder / "result.safetensors")))
    before = files_under(".")

    assert "Left alone" in clean("a.yaml", "d.yaml", "--remove")
    gone = {file.parent for file in before - files_under(".")}
    assert gone == folders("b.yaml", "c.yaml") - folders("a.yaml") - {linked, holder}
    assert linked.is_symlink()


def test_a_job_stays_while_it_holds_a_users_file():
    own = min(folders("b.yaml") - folders("a.yaml")) / "labels.csv"
    own.write_text("corrected")
    assert set(listed(clean("a.yaml", "--remove"), "Move those first:")) <= {*own.parents}
    assert own.read_text() == "corrected"
    own.unlink()
    clean("a.yaml", "--remove")
    assert not own.parent.exists()


def test_a_result_of_older_code_goes_only_once_it_is_replaced():
    replaced, unreplaced = (job for job in sorted(folders("a.yaml")) if "aggregators" in job.parts)
    old = [job.with_name("code-00000000") for job in (replaced, unreplaced)]
    shutil.copytree(replaced, old[0])
    unreplaced.rename(old[1])
    cut_off = shutil.copytree(replaced, replaced.with_name(".removing-code-11111111"))
    clean("a.yaml", "--config", "keep_old_results=true", "--remove")
    assert [path.exists() for path in (*old, cut_off)] == [True, True, False]
    assert [*listed(command("clean", "a.yaml", "--remove"), "not replaced")] == [old[1].parent]
    assert [path.exists() for path in old] == [False, True]


@pytest.mark.parametrize("words", [["a.yaml,last.yaml"], ["--configfile", "a.yaml", "last.yaml"]])
def test_files_that_are_run_together_keep_their_results(words):
    together = Path("a.yaml"), saved(Path("last.yaml"), tiny(lr=0.5))
    pretend_to_run(planned(*together).pending())
    assert "Removed" in clean(*words, "--remove")
    assert not planned(*together).pending()


@pytest.mark.parametrize("holder", ["workflow", "job", "slurm", "silent slurm"])
def test_nothing_is_removed_while_something_runs(holder, monkeypatch):
    before, folder = files_under(STORE), planned(Path("c.yaml")).jobs()[-1].folder
    squeue = Path("bin/squeue").absolute()
    squeue.parent.mkdir()
    squeue.write_text("#!/bin/sh\necho 77\n" + "exit 1\n" * (holder == "silent slurm"))
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", str(squeue.parent), prepend=os.pathsep)
    folder.note_attempt({"slurm_job": "77" if "slurm" in holder else "76"})
    lock = {"workflow": STORE / "workflow.lock", "job": folder.lock}.get(holder, Path("other"))
    with try_lock(lock):
        said = clean("a.yaml", "--remove", fails=True)
    assert {"workflow": "A workflow", "silent slurm": "`squeue` failed"}.get(
        holder, "running"
    ) in said
    assert files_under(STORE) >= before
    folder.note_attempt({"slurm_job": None if holder == "silent slurm" else "76"})
    assert "Removed" in clean("a.yaml", "--remove")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name a config"),
        (["a.yaml", "typo.yaml"], "typo.yaml"),
        (["a.yaml", "demo"], "Clean one folder at a time"),
    ],
)
def test_a_doubtful_list_of_configs_removes_nothing(words, message):
    before = files_under(STORE)
    assert message in clean(*words, "--remove", fails=True)
    assert files_under(STORE) == before


def test_the_folders_of_every_stage_are_recognised():
    small = {
        "results_dir": "all",
        "if_hub_unreachable": "stop",
        "override": {"seed": 1, "clients": 2},
    }
    small = saved(Path("small.yaml"), small)
    jobs = [job for name in ("smoke", "beyond") for job in planned(Path(name), small).jobs()]
    wanted = set({job.rule: job.folder.path for job in jobs}.values())
    for path in wanted:
        path.mkdir(parents=True)
    assert set(take_inventory(Path("all/store")).jobs) == wanted and len(wanted) > 18
