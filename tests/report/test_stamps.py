"""Which tables and figures count as outdated. Stand-ins write them, since only bytes matter."""

import codecs
import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from checkout import tiny

from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.papers import SCORED_STUDIES
from oneshot_fl.papers.catalog import PAPERS
from oneshot_fl.plan.ownership import claim_folder
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import outdated_reports, plan_report_jobs
from oneshot_fl.report.partition import plot_partition
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.summary import tabulate_study
from oneshot_fl.stages import reports
from oneshot_fl.store.results import fingerprint, save_result
from oneshot_fl.store.resume import Resume

VIEWS = {"plot_study", "tabulate_study", "plot_partition", "report"}
ALL = VIEWS | {"collect_metrics"}


def store(path, right=30, **info):
    arrays = {"confusion": np.array([[0, 0, right], [1, 0, 40 - right]])}
    arrays |= {"curve/client_loss/step": np.arange(2), "curve/client_loss/value": np.ones(2)}
    facts = {"accuracy": 75.0, "classes": ["a", "b"], "made_from": {}}
    save_result(Path(path), arrays, facts | {"fingerprint": fingerprint(arrays)} | info)


def planned(root):
    plan = Plan(parse_config(tiny({"results_dir": root})))
    return plan, plan_report_jobs(plan, root)


def results(root):
    return planned(root)[1][0].inputs["results"]


def remake(root, rules=ALL):
    def stand_in(job):
        for output in reports.written_by(job):
            Path(output).write_text(f"all of {Path(output).name}")

    for job in planned(root)[1]:
        if job.rule in rules:
            draw = reports.draw if job.rule == "collect_metrics" else stand_in
            with patch.object(reports, "draw", draw):
                job.stage.run(job, Resume())


def outdated(root):
    plan, jobs = planned(root)
    return {job.rule for job in outdated_reports(jobs, plan.freshness)}


@pytest.fixture
def root(tmp_path):
    for path in results(tmp_path):
        store(path)
    remake(tmp_path)
    assert outdated(tmp_path) == set()
    return tmp_path


def change_a_byte(path):
    times, data = path.stat(), bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def cut_a_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize("harm", [change_a_byte, cut_a_line, Path.unlink])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mine/confusion.csv", ALL),
        ("store/stamps/collect_metrics.mine", ALL),
        ("mine/summary.tex", {"tabulate_study", "report"}),
        ("mine/accuracy.png", {"plot_study", "report"}),
    ],
)
def test_a_harmed_file_outdates_its_job_and_those_after_it(root, name, expected, harm):
    harm(root / name)
    assert outdated(root) == expected
    remake(root, expected)
    assert outdated(root) == set()


@pytest.mark.parametrize("change", [{"right": 31}, {"seconds": 5}])
def test_another_result_outdates_everything_until_each_is_remade(root, change):
    store(results(root)[0], **change)
    assert outdated(root) == ALL
    remake(root, {"collect_metrics"})
    assert outdated(root) == VIEWS


def test_an_unfinished_job_outdates_everything_though_its_file_is_there(root):
    plan, jobs = planned(root)
    plan.finished.remove(jobs[0].after[0])
    assert outdated_reports(jobs, plan.freshness) == set(jobs)


def test_an_edited_table_is_kept_before_it_is_drawn_again(root, capsys):
    (root / "mine/comparison.tex").write_text("my caption")
    (root / "mine/summary.tex").unlink()
    for _ in range(2):
        claim_folder(*planned(root))
    remake(root)
    assert [file.read_text() for file in root.glob("store/edited/**/*.*")] == ["my caption"]
    assert capsys.readouterr().err.count("mine/comparison.tex") == 1


def test_times_and_a_move_outdate_nothing(root, tmp_path_factory):
    for index, path in enumerate(sorted(root.rglob("*"))):
        os.utime(path, (index, index))
    assert outdated(root.rename(tmp_path_factory.mktemp("moved") / "results")) == set()


@pytest.mark.parametrize("harm", [change_a_byte, cut_a_line, Path.unlink])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("confusion.csv", tabulate_study),
        ("splits.csv", plot_partition),
        ("curves.csv", lambda folder: CollectedStudy.load(folder).curves),
        ("study.json", CollectedStudy.load),
    ],
)
def test_a_harmed_file_is_named_by_what_reads_it(root, name, read, harm):
    harm(root / "mine" / name)
    with pytest.raises(UserError, match=f"{name} is (cut off or damaged|missing)"):
        read(root / "mine")


def test_a_changed_number_in_the_study_file_is_found(root):
    path = root / "mine/study.json"
    path.write_text(path.read_text().replace('"accuracy": 75.0', '"accuracy": 76.0'))
    with pytest.raises(DamagedFileError, match=r"study\.json"):
        CollectedStudy.load(root / "mine")


def test_windows_line_ends_are_no_damage(root):
    before = CollectedStudy.load(root / "mine").confusion
    for path in (root / "mine/confusion.csv", root / "mine/study.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert CollectedStudy.load(root / "mine").confusion.equals(before)


def test_planning_knows_which_studies_give_a_scorecard():
    assert {name for paper in PAPERS for name in paper.design.grids} == SCORED_STUDIES
