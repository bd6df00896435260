"""A study that ran in several places, joined by `import`, and by `report` from archives."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from itertools import product

import pytest
import yaml
from checkout import tiny
from pipeline import REPORT_RULES, make_figures, run_plan
from planning import command, planned, saved

from oneshot_fl.cli import archive
from oneshot_fl.cli.gathering import gather
from oneshot_fl.cli.redraw import redraw
from oneshot_fl.errors import UserError
from oneshot_fl.papers.catalog import tabulate_table, write_report
from oneshot_fl.plan import importing
from oneshot_fl.plan.importing import import_jobs
from oneshot_fl.plan.ownership import record_studies
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.study_file import read_study_file, write_study_file
from oneshot_fl.report.summary import tabulate_study
from oneshot_fl.stages.reports import draw
from oneshot_fl.store.files import write_text
from oneshot_fl.store.locks import try_lock
from oneshot_fl.store.results import Result, fingerprint, save_result

pytestmark = pytest.mark.slow

# `central` ignores α, so every part has its runs. `nn` chooses a rate for each seed.
METHODS = ["weighted_average", "central", "nn"]
ALPHAS, RATES, SEEDS = [1, 0.3], [0.01, 0.05], [90, 91]
STUDY = {"vary": {"alpha": ALPHAS, "lr": RATES, "seed": SEEDS}, "methods": METHODS}
STUDY["tune"] = {"nn.lr": [1e-3, 1e-2]}


def configured(folder, study=STUDY, name="mine", top=None, **override):
    folder.mkdir(parents=True, exist_ok=True)
    top = {"results_dir": str(folder), "run": [name], "studies": {name: study}} | (top or {})
    config = tiny({"studies": {"mine": None}}, top, **{"model": "mlp", "image_size": 16} | override)
    return saved(folder.with_suffix(".yaml"), config)


def ran(folder, *study, like=None, **more):
    """`like` has the jobs already, which spares training them again."""
    if like:
        shutil.copytree(like / "store", folder / "store")
    plan = run_plan(planned(configured(folder, *study, **more)))
    record_studies(plan)
    make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics"})
    return folder


def tables(results):
    """Every table of the study, less the times."""
    tabulate_study(results / "mine")
    found = {}
    for file in (results / "mine").iterdir():
        if file.suffix in (".csv", ".md", ".tex") and file.name != "groups.csv":
            found[file.name] = file.read_bytes()
            if "seconds" in file.read_text():
                found[file.name] = without_times(file)
    assert {"metrics.csv", "curves.csv", "splits.csv", "tuning.csv", "summary.md"} < found.keys()
    return found


def without_times(file):
    frame = read_csv(file)
    rows = frame[frame["quantity"] != "seconds"] if "quantity" in frame else frame
    return rows.drop(columns=[key for key in frame if "seconds" in key]).to_csv()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return ran(tmp_path_factory.mktemp("travel") / "whole")


@pytest.fixture(scope="module")
def halves(whole):
    return [ran(whole.with_name(f"half{n}"), alpha=alpha) for n, alpha in enumerate(ALPHAS)]


@pytest.mark.parametrize("step", [1, -1])
def test_halves_that_report_joins_give_the_tables_of_one_run(whole, halves, tmp_path, step):
    assert tables(gather(halves[::step], tmp_path)) == tables(whole)


def test_halves_that_import_joins_train_nothing_and_give_those_tables(whole, halves, tmp_path):
    here = shutil.copytree(halves[1], tmp_path / "here")
    before = {file: file.stat().st_ino for file in here.glob("store/*/*/*/*.safetensors")}
    said = command("import", halves[0], "--configfile", config := configured(here))
    assert "jobs imported" in said and "jobs already here\n" in said and "left out" not in said
    assert planned(config).pending() == []
    assert before == {file: file.stat().st_ino for file in before}
    assert tables(ran(here)) == tables(whole)
    assert import_jobs(halves[0], here).keys() == {importing.SAME}


def test_four_archives_of_one_cell_each_get_their_axes_back(whole, tmp_path):
    files = []
    for number, (rate, alpha) in enumerate(product(RATES[::-1], ALPHAS)):
        cell = STUDY | {"vary": {"alpha": ALPHAS, "seed": SEEDS}, "set": {"lr": rate}}
        part = ran(tmp_path / f"cell{number}", cell, like=whole, alpha=alpha)
        archive.write_archive(part, file := tmp_path / f"{number}.zip")
        files.append(file)
    assert tables(gather(files, tmp_path / "joined")) == tables(whole)


def test_a_report_from_archives_has_the_papers_and_the_declared_targets(tmp_path):
    top = {"targets": {"main": {"study": "affinity", "kind": "table", "row": "affinity"}}}
    for number, affinity in enumerate((0, 0.01)):
        study = {"vary": {"affinity": [affinity], "seed": [90]}}
        part = tmp_path / f"part{number}"
        ran(part, study, "affinity", top, weights="random", model="resnet10", width=4)
        (part / "report.json").write_text(json.dumps({"studies": [], "figures": {}} | top))
        command("archive", "--results", part, "--out", part.with_suffix(".zip"))
    sources = [tmp_path / "part0.zip", tmp_path / "part1"]
    assert "--out" in command("report", "--results", *sources, fails=True)
    command("report", "--results", *sources, "--out", tmp_path / "out")
    for name in ("main", "pretraining_table2"):
        cells = read_csv(tmp_path / f"out/tables/{name}.csv")
        assert set(cells.query("mean != ''")["affinity"]) == {"0", "0.01"}


def edited(source, to, edit):
    shutil.copytree(source / "mine", to / "mine")
    record = read_study_file(to / "mine")
    edit(record)
    write_study_file(to / "mine", record, record["files"])
    return to


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda r: r["runs"][1]["measures"].update(accuracy=1),
            "central, lr 0.01, seed 90.*numbers",
        ),
        (lambda r: r["runs"][1]["settings"].update(epochs=9), "has another `epochs`"),
        (
            lambda r: r["runs"][1].update(missing="NaN", run_flag="diverged"),
            "central, lr 0.01, seed 90.*numbers",
        ),
        (lambda r: r["runs"][0].update(dataset_digest="other"), "digits has another content"),
        (lambda r: r["axes"].append("start"), "lacks the axis `start`"),
        (lambda r: r.update(tuned=[]), "another `tune`"),
        (lambda r: r.pop("grid"), "earlier version"),
    ],
)
def test_parts_that_disagree_are_refused(halves, tmp_path, edit, message):
    with pytest.raises(UserError, match=message):
        gather([halves[0], edited(halves[1], tmp_path / "other", edit)], tmp_path)


def test_seeds_that_were_tuned_among_other_candidates_are_refused(halves, tmp_path):
    study = STUDY | {"methods": ["nn"]}
    other = study | {"tune": {"nn.lr": [1e-3, 0.1]}}
    parts = [
        ran(tmp_path / str(seed), own, like=halves[0], alpha=ALPHAS[0], lr=RATES[0], seed=seed)
        for seed, own in zip(SEEDS, (study, other), strict=True)
    ]
    with pytest.raises(UserError, match="another list of candidates"):
        gather(parts, tmp_path / "joined")


def test_a_redraw_warns_of_a_target_that_was_drawn_after_the_page(halves, tmp_path, caplog):
    here = shutil.copytree(halves[0], tmp_path / "here")
    main = {"study": "mine", "kind": "table", "row": "method", "col": "lr"}
    tabulate_table("main", here, ["mine"], None, {"main": main})
    write_report(here, ["mine"], ["main"], None, {"main": main})
    archive.write_archive(here, tmp_path / "current.zip")
    assert "changed since" not in caplog.text
    tabulate_table("main", here, ["mine"], None, {"main": main | {"where": {"method": "nn"}}})
    archive.write_archive(here, tmp_path / "stale.zip")
    redraw(here, tmp_path / "redrawn", [])
    assert caplog.text.count("changed since: tables/main.csv") == 2


def test_a_path_of_another_machine_is_hidden_and_a_division_is_not():
    source = 'x = total /count/2\nFILE = "/cluster-scratch/me/start.pth"\n'
    cleaned = archive._ABSOLUTE.sub(archive._unless_arithmetic, source)
    assert cleaned == 'x = total /count/2\nFILE = "…"\n'


def test_parts_that_start_from_two_files_of_one_name_are_not_joined(halves, tmp_path):
    def starting_from(content, alpha):
        def edit(record):
            for run in record["runs"]:
                run["columns"] |= {"weights": "file:start", "alpha": alpha}
                run["weights_digest"] = content

        return edited(halves[0], tmp_path / content, edit)

    with pytest.raises(UserError, match="from file:start has another file of weights"):
        gather([starting_from("one", "5"), starting_from("other", "7")], tmp_path / "joined")


def test_a_plug_in_in_another_folder_is_published_once_beside_its_helper(tmp_path):
    for name, text in {
        "lib/far.py": "import far_parts.kept\nfrom oneshot_fl.api import register_figure\n"
        "@register_figure('far')\ndef far(): return far_parts.kept\n",
        "lib/far_parts/kept.py": "",
        "work/c.yaml": "{plugins: [../lib/far.py], run: [s], studies: {s: {methods: [average]}}}",
    }.items():
        write_text(tmp_path / name, text)
    code = (
        "from pathlib import Path; from oneshot_fl.plan.publishing import published_config;"
        "from oneshot_fl.cli.arguments import config_from_arguments as read;"
        "values, files = published_config(read([Path('c.yaml')], [], []));"
        "print(*values['plugins'], *sorted(files))"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "work", text=True)
    assert said.split() == ["plugins/far.py", "plugins/far.py", "plugins/far_parts/kept.py"]


def test_a_finished_run_fills_the_gap_of_an_unfinished_report(whole, halves, tmp_path):
    here = shutil.copytree(halves[0], tmp_path / "here")
    draw(plan_report_jobs(planned(configured(here)), here, finished_only=True)[0])
    assert tables(gather([here, halves[1]], tmp_path)) == tables(whole)


def test_an_archives_config_plans_the_jobs_that_it_shows(halves, tmp_path):
    archive.write_archive(halves[1], file := tmp_path / "half.zip")
    with pytest.raises(UserError, match="exists, and was kept"):
        archive.write_archive(halves[1], file)
    shutil.unpack_archive(file, tmp_path)
    plans = planned(tmp_path / "config.yaml"), planned(halves[1].with_suffix(".yaml"))
    assert [job.name for job in plans[0].jobs()] == [job.name for job in plans[1].jobs()]
    assert "results_dir" not in yaml.safe_load((tmp_path / "config.yaml").read_text())
    provenance = json.loads((tmp_path / "provenance.json").read_text())
    dataset = Result(plans[1].jobs()[0].result)
    assert provenance["datasets"][0]["prepared"] == dataset.info["fingerprint"]
    assert provenance["versions"][0].keys() >= {"torch"}


def test_only_data_is_unpacked_and_only_inside_its_folder(halves, tmp_path, monkeypatch):
    archive.write_archive(halves[0], file := tmp_path / "half.zip")
    names = ["../out.json", f"{tmp_path}/absolute.json", "mine/../../up.json", "mine/plug.py"]
    with zipfile.ZipFile(file, "a") as opened:
        for name in names:
            opened.writestr(zipfile.ZipInfo(name), "{}")
    folder = archive.unpack(file, tmp_path / "a/b")
    written = {path for path in tmp_path.rglob("*") if path.is_file()} - {file}
    assert {path.parent for path in written} == {folder, folder / "mine"}
    assert {path.suffix for path in written} == {".json", ".csv"}

    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="unpack it yourself"):
        archive.unpack(file, tmp_path / "large")
    assert not (tmp_path / "large").exists()
    os.truncate(file, 2000)
    with pytest.raises(UserError, match="cut off"):
        archive.unpack(file, tmp_path / "cut")


def a_client(results):
    return min(results.glob("store/clients/*/client00-*"))


def test_import_leaves_a_damaged_job_behind_whole(halves, tmp_path):
    other = shutil.copytree(halves[0], tmp_path / "other")
    weights = a_client(other) / "final.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    config, name = configured(tmp_path / "here", alpha=ALPHAS[0]), a_client(other).parts[-3:]
    said = command("import", other, "--configfile", config, fails=True)
    assert f"1 job left out, for being damaged:\n  {'/'.join(name)}\n" in said
    assert not tmp_path.joinpath("here/store", *name).exists()
    assert not [*tmp_path.glob("here/store/.*")]
    assert import_jobs(halves[0], tmp_path / "here")[importing.IMPORTED] == ["/".join(name)]


def test_import_takes_nothing_that_was_made_from_a_rival_of_our_own_job(halves, tmp_path):
    own = tmp_path / "here" / a_client(halves[0]).relative_to(halves[0])
    result = Result(shutil.copytree(a_client(halves[0]), own) / "result.safetensors")
    arrays = result.under("") | {"loss": result["loss"] + 1}
    save_result(result.path, arrays, result.info | {"fingerprint": fingerprint(arrays)})
    before, fates = result.path.read_bytes(), import_jobs(halves[0], tmp_path / "here")
    assert len(fates[importing.DIFFERENT]) == 1 and result.path.read_bytes() == before

    plan = planned(configured(tmp_path / "here", alpha=ALPHAS[0]))
    following = {job for job in plan.jobs() if job.folder.path == own}
    for job in plan.jobs():
        following |= {job} if following.intersection(job.after) else set()
    names = {f"{job.stage.folder}/{job.name}" for job in following} - {*fates[importing.DIFFERENT]}
    assert names and names <= {*fates[importing.FOLLOWING]}
    assert plan.freshness.outdated == {}


def test_import_is_refused_during_a_run_and_without_a_store(halves, tmp_path):
    with try_lock(tmp_path / "store/workflow.lock"), pytest.raises(UserError, match="is writing"):
        import_jobs(halves[0], tmp_path)
    with pytest.raises(UserError, match="There is no job"):
        import_jobs(tmp_path, halves[0])
