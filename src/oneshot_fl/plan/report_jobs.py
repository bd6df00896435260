"""Plans the jobs that write tables, figures and the page, and finds those that must run."""

import inspect
from collections.abc import Iterable, Sequence, Set
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oneshot_fl.config.base import suggest
from oneshot_fl.config.code import assets_digest, source_digest
from oneshot_fl.config.figures import font_file
from oneshot_fl.config.identity import digest
from oneshot_fl.config.registry import PLUGINS, is_own_model
from oneshot_fl.config.revisions import Code
from oneshot_fl.config.root import Config
from oneshot_fl.config.targets import KINDS, Target
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.papers import ENTRIES, SCORED_STUDIES
from oneshot_fl.plan.freshness import Freshness
from oneshot_fl.plan.plan import Plan, Row
from oneshot_fl.plan.studies import describe_grid
from oneshot_fl.report.study_file import Traits
from oneshot_fl.stages import reports
from oneshot_fl.stages.job import Drawing, Job
from oneshot_fl.stages.method import Method
from oneshot_fl.stages.skew import skew_dataset
from oneshot_fl.stages.stage import STAGES, Stage
from oneshot_fl.store.files import file_digest

if TYPE_CHECKING:
    from oneshot_fl.report.study import CollectedStudy

_FUNCTIONS = {
    reports.collect_metrics: "oneshot_fl.report.collect:collect_metrics",
    reports.plot_study: "oneshot_fl.report.summary:plot_study",
    reports.tabulate_study: "oneshot_fl.report.summary:tabulate_study",
    reports.plot_partition: "oneshot_fl.report.partition:plot_partition",
    reports.plot_synthesis: "oneshot_fl.report.synthesis:plot_synthesis",
    reports.plot_figure: "oneshot_fl.papers.catalog:plot_figure",
    reports.tabulate_table: "oneshot_fl.papers.catalog:tabulate_table",
    reports.report: "oneshot_fl.papers.catalog:write_report",
}


_TAKEN_NAMES = {"all", "stage", "summary", "scorecard", "check_torch_build"}
_TAKEN_NAMES |= {"train_clients", "run_group"}


def targets_of(config: Config) -> dict[str, tuple[Stage, list[str]]]:
    """The config's targets and the papers', each with its stage and the studies that it shows."""
    stages = {True: reports.tabulate_table, False: reports.plot_figure}
    own = {name: (stages[each.is_table], [each.study]) for name, each in config.targets.items()}
    return own | {name: (stages[each.is_table], each.needs) for name, each in ENTRIES.items()}


def outdated_reports(
    jobs: list[Job], freshness: Freshness, forced: Set[str] = frozenset()
) -> set[Job]:
    """Those whose files are not whole, or do not show just what the store holds for this config.

    `forced` names rules or files that count as such.
    """
    current, digest_of = set[Job](), cache(file_digest)  # many jobs read the same file
    for job in jobs:
        headers = [freshness.headers.get(earlier) for earlier in job.after if not earlier.drawing]
        if (
            forced.isdisjoint([job.rule, *job.outputs])
            and all(earlier in current or earlier in freshness.finished for earlier in job.after)
            and reports.matches_fingerprint(job, headers, digest_of)
        ):
            current.add(job)
    return set(jobs) - current


def _portable(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments without the results folder's own path, so that moving it remakes nothing."""
    portable = {key: value for key, value in arguments.items() if not isinstance(value, Path)}
    if "rows" in portable:
        del portable["grid"]  # another spelling of the same runs remakes nothing
        portable["rows"] = list(map(_portable_row, portable["rows"]))
    if font := font_file(portable.get("figures", {}).get("font", "")):
        portable["font"] = file_digest(font)
    return portable


def _portable_row(row: dict[str, Any]) -> dict[str, Any]:
    behind = dict.fromkeys(["inputs", "dataset", "split", "weights"])  # its name stands for them
    candidates = list(map(_portable_row, row["candidates"]))
    return row | behind | {"result": Path(row["result"]).parts[-3:], "candidates": candidates}


def _figures_for(stage: Stage, plan: Plan) -> dict[str, Any]:
    """Only what shows in the rule's files, so that a new width remakes no table."""
    chosen = plan.config.figures.chosen()
    if stage in (reports.tabulate_study, reports.tabulate_table):
        return {key: chosen[key] for key in chosen.keys() & {"labels"}}
    return {key: chosen[key] for key in chosen if key != "samples" or stage is reports.report}


def _check_figures(plan: Plan) -> None:
    settings = plan.config.figures
    if settings.labels or settings.colours:
        from oneshot_fl.report.appearance import nameable

        columns = (row.run.columns for study in plan.studies.values() for row in study.rows)
        axes = (axis for study in plan.config.studies.values() for axis in study.vary.values())
        bundles = {str(name) for axis in axes if isinstance(axis, dict) for name in axis}
        settings.check_names(nameable(columns) | bundles)


def as_planned(plan: Plan, name: str) -> "CollectedStudy":
    """A study as it would be collected before any of its runs has finished."""
    from oneshot_fl.report.csvfile import IDENTITY, as_text
    from oneshot_fl.report.study import CollectedStudy

    study, records = plan.studies[name], []
    for run in (row.run for row in study.rows):
        columns = {key: as_text(run.columns.get(key)) for key in (*IDENTITY, *study.axes)}
        columns |= {key: "unset" for key in columns if not columns[key] and key in run.settings}
        records.append({"columns": columns, "settings": run.settings, "missing": "planned"})
    return CollectedStudy(name, study.axes, records, Path(name), tuned=study.tuned)


def _declarations(plan: Plan) -> dict[str, dict[str, Any]]:
    """The config's targets of the planned studies, checked and as plain data."""
    declared = {}
    for name, target in plan.config.targets.items():
        if name in (*ENTRIES, *STAGES, *_TAKEN_NAMES):
            raise UserError(f"targets.{name}: the workflow has that name already. Choose another.")
        kinds = [*KINDS, *(key.partition("/")[2] for key in PLUGINS if key.startswith("figure/"))]
        for key, value, known in (
            ("study", target.study, plan.config.studies),
            ("kind", target.kind, kinds),
        ):
            if value not in known:
                raise UserError(f"targets.{name}.{key} is `{value}`. {suggest(value, known)}")
        if target.study in plan.studies:
            from oneshot_fl.report.declarations import check_target, portable  # it loads pandas

            check_target(name, target, study := as_planned(plan, target.study))
            declared[name] = portable(target, study)
    return declared


def _drawing_code(target: Target | None) -> str | None:
    key = f"figure/{target and target.kind}"
    return Code((key,), (), (), (key,)).now() if key in PLUGINS else None


def _presentation(method: Method) -> list[Any]:
    counting = []
    if count := method.count:
        used = filter(inspect.isfunction, [count, *inspect.getclosurevars(count).globals.values()])
        counting = [inspect.getsource(count), source_digest(*(each.__module__ for each in used))]
    return [method.label, method.look, not method.competes, counting]


def plugins_to_load(plan: Plan) -> list[str]:
    """None unless one draws, or says how it is counted or shown. Loading them may import torch."""
    own = (method for name, method in METHODS.items() if f"method/{name}" in PLUGINS)
    draws = any(target.kind not in KINDS for target in plan.config.targets.values())
    return plan.config.plugins if draws or any(any(_presentation(each)) for each in own) else []


def _why_unfinished(job: Job, finished: Set[Job]) -> str:
    """The error of this job or of one that it waits for, if there is one."""
    waiting = [job]
    for each in waiting:
        if error := (each.folder.last_attempt() or {}).get("error"):
            return f"{each.rule} failed. {error}"
        waiting += [one for one in each.after if one not in finished and one not in waiting]
    return "not finished yet"


def _nearest(name: str, job: Job) -> str | None:
    """The path of the input of this name, which the job has or one before it."""
    if name == "dataset" and (skewed := [one for one in job.after if one.stage is skew_dataset]):
        return skewed[0].inputs["other_dataset"]  # which all seeds share
    earlier = (_nearest(name, each) for each in job.after)
    return job.inputs.get(name) or next(filter(None, earlier), None)


def _row(row: Row, finished: Set[Job] | None = None) -> dict[str, Any]:
    """With `finished`, any other job counts as missing."""
    missing = row.missing
    if finished is not None and row.job and row.job not in finished:
        missing = _why_unfinished(row.job, finished)
    return {
        "columns": row.run.columns,
        "settings": row.run.settings,
        "result": row.job.result if row.job else "",
        "inputs": [job.result for job in row.job.after] if row.job else [],
        "dataset": row.job and _nearest("dataset", row.job),
        "split": row.job and _nearest("split", row.job),
        "weights": row.weights and row.weights.result,
        "missing": missing,
        "candidates": [_row(candidate) for candidate in row.candidates],
        "candidate_count": len(row.run.candidates) or 1,
        "own_loss": bool(METHODS[row.run.method].loss),
        "own_model": is_own_model(row.run.settings.model.model),
    }


def _job(
    stage: Stage,
    name: str,
    root: Path,
    after: Sequence[Job],
    arguments: dict[str, Any],
    unnamed: object = None,
    side_outputs: Iterable[str] = (),
) -> Job:
    """`unnamed` is what it shows besides its arguments, and no result's name covers."""
    module = _FUNCTIONS[stage].partition(":")[0]
    earlier = [job.drawing.recipe for job in after if job.drawing]
    assets = "" if stage is reports.collect_metrics else assets_digest(["papers", "report"])
    recipe = digest([_portable(arguments), source_digest(module), assets, unnamed, earlier])
    inputs = {
        "results": [job.result for job in after if not job.drawing],
        "files": [file for job in after if job.drawing for file in job.outputs],
    }
    return Job(
        stage,
        name,
        root / "store",
        Code((stage.rule,), (), (module,), ()),
        inputs=inputs,
        after=tuple(after),
        drawing=Drawing(
            _FUNCTIONS[stage], arguments, recipe, [str(root / f) for f in side_outputs]
        ),
    )


def plan_report_jobs(
    plan: Plan, root: Path, *, finished_only: bool = False, is_whole: bool = True
) -> list[Job]:
    """Every job of the plan's studies, each after those that it reads."""
    if is_whole:  # else a label may be for a study that was left out
        _check_figures(plan)
    declared = _declarations(plan)

    def view(
        stage: Stage, name: str, after: list[Job], code: object = None, /, **arguments: Any
    ) -> Job:
        arguments["figures"] = _figures_for(stage, plan)
        return _job(stage, name, root, after, arguments, code)

    collected, jobs = dict[str, Job](), list[Job]()
    for name, study in plan.studies.items():
        rows = [_row(row, plan.finished if finished_only else None) for row in study.rows]
        arguments = {"study": name, "axes": study.axes, "rows": rows, "folder": root / name}
        arguments |= {"tuned": study.tuned, "samples": plan.config.figures.samples}
        arguments["grid"] = describe_grid(name, plan.config)
        made = dict.fromkeys(row.job for row in study.rows if row.job)
        stored = [job for job in made if job in plan.finished or not finished_only]
        methods = [METHODS[each] for each in dict.fromkeys(row.run.method for row in study.rows)]
        arguments["methods"] = {method.name: vars(Traits.of(method)) for method in methods}
        prepared = [job.source.get("preparation") for job in plan.jobs(name) if job.source]
        unnamed = [*map(_presentation, methods), prepared]
        collected[name] = _job(reports.collect_metrics, name, root, stored, arguments, unnamed)
        stages = [reports.plot_study, reports.tabulate_study, reports.plot_partition]
        stages += [reports.plot_synthesis] * any(method.distils for method in methods)
        jobs.append(collected[name])
        jobs += [view(stage, name, [collected[name]], folder=root / name) for stage in stages]
    targets = []
    for target, (stage, needed) in targets_of(plan.config).items():
        if studies := [name for name in needed if name in collected]:
            arguments = {"name": target, "results": root, "studies": studies}
            arguments["declared"] = {target: declared[target]} if target in declared else None
            arguments |= (
                {"unfinished": True} if finished_only and stage is reports.plot_figure else {}
            )
            after, code = (
                [collected[name] for name in studies],
                _drawing_code(plan.config.targets.get(target)),
            )
            jobs.append(view(stage, target, after, code, **arguments))
            targets.append(target)
    arguments = {"results": root, "studies": list(collected), "targets": targets}
    arguments |= {"figures": _figures_for(reports.report, plan), "declared": declared}
    scorecard = ["tables/scorecard.csv", "tables/scorecard.md"]
    side_outputs = ["report.json", *scorecard * (not SCORED_STUDIES.isdisjoint(collected))]
    page = _job(reports.report, reports.report.rule, root, jobs, arguments, None, side_outputs)
    return [*jobs, page]
