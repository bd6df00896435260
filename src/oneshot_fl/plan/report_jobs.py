"""The jobs that make tables, figures and the page.

Their paths are fixed, so each leaves a stamp: digests of its arguments and code, of what it read
and of what it wrote. A job is remade when its stamp no longer matches, and so are those after it.
"""

import inspect
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from oneshot_fl.config.code import assets_digest, source_digest
from oneshot_fl.config.figures import font_file
from oneshot_fl.config.identity import digest
from oneshot_fl.config.registry import PLUGINS, is_own_model
from oneshot_fl.methods import METHODS
from oneshot_fl.papers import PAPER_TARGETS, SCORED_STUDIES
from oneshot_fl.plan.plan import Plan, Row
from oneshot_fl.report.stamp import Digests, Stamp
from oneshot_fl.report.study_file import Traits
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.method import Method
from oneshot_fl.stages.skew import skew_dataset
from oneshot_fl.storage.files import file_digest


def _files(stems: str, suffixes: str) -> list[str]:
    return [f"{{name}}/{stem}.{suffix}" for stem in stems.split() for suffix in suffixes.split()]


REPORT_RULES = {  # rule: (its function, its outputs below the results folder)
    "collect_metrics": (
        "oneshot_fl.report.collect:collect_metrics",
        _files("metrics curves splits confusion groups tuning", "csv")
        + _files("study inputs", "json"),
    ),
    "plot_study": (
        "oneshot_fl.report.summary:plot_study",
        _files("accuracy confusion", "pdf png"),
    ),
    "tabulate_study": (
        "oneshot_fl.report.summary:tabulate_study",
        _files("summary comparison classes", "csv md tex"),
    ),
    "plot_partition": (
        "oneshot_fl.report.partition:plot_partition",
        _files("partition", "pdf png"),
    ),
    "plot_synthesis": (
        "oneshot_fl.report.synthesis:plot_synthesis",
        _files("synthesis", "pdf png"),
    ),
    "plot_figure": (
        "oneshot_fl.papers.catalog:plot_figure",
        ["figures/{name}.pdf", "figures/{name}.png", "figures/{name}.csv"],
    ),
    "tabulate_table": (
        "oneshot_fl.papers.catalog:tabulate_table",
        ["tables/{name}.csv", "tables/{name}.md", "tables/{name}.tex"],
    ),
    "report": ("oneshot_fl.papers.catalog:write_report", ["report.html"]),
}


def output_files(rule: str, root: Path, name: str) -> list[str]:
    return [str(root / file.format(name=name)) for file in REPORT_RULES[rule][1]]


def rule_of_target(target: str) -> str:
    return "plot_figure" if "_fig" in target else "tabulate_table"


@dataclass(eq=False)
class ReportJob:
    rule: str
    name: str
    root: Path
    arguments: dict[str, Any]
    after: list["ReportJob"] = field(default_factory=list)
    stored: list[Job] = field(default_factory=list)
    """The jobs whose results it reads."""
    methods: list[Any] = field(default_factory=list)
    """How its methods are counted and shown, and its test samples grouped. No token has that."""
    side_outputs: list[str] = field(default_factory=list)
    """Files that its rule does not name, since not every config gives all of them."""
    digest_of: Digests = file_digest
    forced: bool = False

    @property
    def function(self) -> str:
        return REPORT_RULES[self.rule][0]

    @property
    def outputs(self) -> list[str]:
        return output_files(self.rule, self.root, self.name)

    @property
    def results(self) -> list[str]:
        return [job.result for job in self.stored]

    @property
    def earlier_outputs(self) -> list[str]:
        return [output for job in self.after for output in job.outputs]

    @property
    def inputs(self) -> list[str]:
        return [job.marker for job in self.stored if not job.finished] + self.earlier_outputs

    @property
    def stamp(self) -> Stamp:
        path = self.root / "store" / "stamps" / f"{self.rule}.{self.name}"
        written = self.outputs + self.side_outputs
        return Stamp(path, self.digest, self.results, self.earlier_outputs, written)

    @cached_property
    def digest(self) -> str:
        code = source_digest(self.function.partition(":")[0])
        assets = "" if self.rule == "collect_metrics" else assets_digest(["papers", "report"])
        earlier = [job.digest for job in self.after]
        return digest([_portable(self.arguments), code, assets, self.methods, earlier])

    @cached_property
    def current(self) -> bool:
        """Whether its outputs are whole, and show just what the store holds for this config."""
        return (
            not self.forced
            and all(job.finished for job in self.stored)
            and all(job.current for job in self.after)
            and self.stamp.matches([job.content for job in self.stored], self.digest_of)
        )

    def will_run(self, pending_results: set[str]) -> bool:
        waits = not pending_results.isdisjoint(self.results)
        return waits or not self.current or any(v.will_run(pending_results) for v in self.after)


def _portable(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments without the results folder's own path, so that moving it remakes nothing."""
    portable = {key: value for key, value in arguments.items() if not isinstance(value, Path)}
    if "rows" in portable:
        portable["rows"] = list(map(_portable_row, portable["rows"]))
    if font := font_file(portable.get("figures", {}).get("font", "")):
        portable["font"] = file_digest(font)
    return portable


def _portable_row(row: dict[str, Any]) -> dict[str, Any]:
    behind = dict.fromkeys(["inputs", "dataset", "split", "weights"])  # its name stands for them
    candidates = list(map(_portable_row, row["candidates"]))
    return row | behind | {"result": Path(row["result"]).parts[-3:], "candidates": candidates}


def _figures_for(rule: str, plan: Plan) -> dict[str, Any]:
    """Only what shows in the rule's files, so that a new width remakes no table."""
    chosen = plan.config.figures.chosen()
    if rule.startswith("tabulate"):
        return {key: chosen[key] for key in chosen.keys() & {"labels"}}
    return chosen if rule == "report" else {k: v for k, v in chosen.items() if k != "samples"}


def _check_figures(plan: Plan) -> None:
    settings = plan.config.figures
    if settings.labels or settings.colours:
        from oneshot_fl.report.appearance import nameable

        columns = (row.run.columns for study in plan.studies.values() for row in study.rows)
        axes = (axis for study in plan.config.studies.values() for axis in study.vary.values())
        bundles = {str(name) for axis in axes if isinstance(axis, dict) for name in axis}
        settings.check_names(nameable(columns) | bundles)


def _presentation(method: Method) -> list[Any]:
    counting = []
    if count := method.count:
        used = filter(inspect.isfunction, [count, *inspect.getclosurevars(count).globals.values()])
        counting = [inspect.getsource(count), source_digest(*(each.__module__ for each in used))]
    return [method.label, method.look, not method.competes, counting]


def plugins_to_load(plan: Plan) -> list[str]:
    """None unless one says how it is counted or shown, since loading them may import torch."""
    own = (method for name, method in METHODS.items() if f"method/{name}" in PLUGINS)
    return plan.config.plugins if any(any(_presentation(method)) for method in own) else []


def _why_unfinished(job: Job) -> str:
    """The error of this job or of one that it waits for, if there is one."""
    waiting = [job]
    for each in waiting:
        if error := (each.folder.last_attempt() or {}).get("error"):
            return f"{each.rule} failed. {error}"
        waiting += [other for other in each.after if not other.finished and other not in waiting]
    return "not finished yet"


def _nearest(name: str, job: Job) -> str | None:
    """The path of the input of this name, which the job has or one before it."""
    if name == "dataset" and (skewed := [one for one in job.after if one.stage is skew_dataset]):
        return skewed[0].inputs["other_dataset"]  # which all seeds share
    earlier = (_nearest(name, each) for each in job.after)
    return job.inputs.get(name) or next(filter(None, earlier), None)


def _row(row: Row, finished_only: bool) -> dict[str, Any]:
    missing = row.missing
    if finished_only and row.job and not row.job.finished:
        missing = _why_unfinished(row.job)
    return {
        "columns": row.run.columns,
        "settings": row.run.settings,
        "result": row.job.result if row.job else "",
        "inputs": [job.result for job in row.job.after] if row.job else [],
        "dataset": row.job and _nearest("dataset", row.job),
        "split": row.job and _nearest("split", row.job),
        "weights": row.weights and row.weights.result,
        "missing": missing,
        "candidates": [_row(candidate, False) for candidate in row.candidates],
        "candidate_count": len(row.run.candidates) or 1,
        "own_loss": bool(METHODS[row.run.method].loss),
        "own_model": is_own_model(row.run.settings.get("model", "")),
    }


def plan_report_jobs(plan: Plan, root: Path, *, finished_only: bool = False) -> list[ReportJob]:
    """Every job of the plan's studies, each after those that it reads."""
    _check_figures(plan)
    new = partial(ReportJob, digest_of=cache(file_digest))  # many jobs read the same file

    def view(rule: str, name: str, after: list[ReportJob], /, **arguments: Any) -> ReportJob:
        return new(rule, name, root, arguments | {"figures": _figures_for(rule, plan)}, after)

    collected = {}
    jobs = []
    for name, study in plan.studies.items():
        rows = [_row(row, finished_only) for row in study.rows]
        arguments = {"study": name, "axes": study.axes, "rows": rows, "folder": root / name}
        arguments |= {"tuned": study.tuned, "samples": plan.config.figures.samples}
        made = dict.fromkeys(row.job for row in study.rows if row.job)
        stored = [job for job in made if job.finished or not finished_only]
        methods = [METHODS[each] for each in dict.fromkeys(row.run.method for row in study.rows)]
        arguments["methods"] = {method.name: vars(Traits.of(method)) for method in methods}
        shown = list(map(_presentation, methods))
        shown += [[job.source["groups"]] for job in plan.jobs(name) if "groups" in job.source]
        collected[name] = new("collect_metrics", name, root, arguments, [], stored, shown)
        jobs.append(collected[name])
        rules = ["plot_study", "tabulate_study", "plot_partition"]
        rules += ["plot_synthesis"] * any(method.distils for method in methods)
        jobs += [view(rule, name, [collected[name]], folder=root / name) for rule in rules]
    targets = []
    for target, needed in PAPER_TARGETS.items():
        if studies := [name for name in needed if name in collected]:
            arguments = {"name": target, "results": root, "studies": studies}
            after = [collected[name] for name in studies]
            jobs.append(view(rule_of_target(target), target, after, **arguments))
            targets.append(target)
    page = view("report", "report", jobs, results=root, studies=list(collected), targets=targets)
    scorecard = ["tables/scorecard.csv", "tables/scorecard.md"]
    beside = ["report.json", *scorecard * (not SCORED_STUDIES.isdisjoint(collected))]
    page.side_outputs = [str(root / name) for name in beside]
    return [*jobs, page]
