"""Writes the archive of a results folder for a paper's supplement, and unpacks anyone's."""

import json
import logging
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from oneshot_fl.cli.arguments import base_config
from oneshot_fl.cli.redraw import redraw
from oneshot_fl.config.figures import DEFAULT_FONT, font_file
from oneshot_fl.config.load import merge
from oneshot_fl.config.targets import KINDS
from oneshot_fl.config.typed_yaml import read_yaml
from oneshot_fl.data.messages import track
from oneshot_fl.errors import UserError
from oneshot_fl.papers.catalog import CHOICES, read_choices, tabulate_table
from oneshot_fl.plan.ownership import StudyRecord, read_records
from oneshot_fl.report.notes import missing_notes
from oneshot_fl.report.sharing import HIDDEN
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.study_file import NAME
from oneshot_fl.report.summary import tabulate_study
from oneshot_fl.store.files import atomic_path, check_output, write_text

MAX_BYTES, MAX_FILES = 10**9, 10_000
_READ = re.compile(rf"{re.escape(CHOICES)}|(?:[^./\\\0][^/\\\0]*)/[\w-]+\.(?:json|csv|pdf|png)")
"""What is unpacked: data in a study's folder or in `figures`, and so no code."""
_ABSOLUTE = re.compile(r"""(?<![\w)\]}/:.])(~|/[\w.-]+)/[^\n"'`]*[^\s"'`]""")
_README = """# Results of oneshot-fl

To draw the figures and a page from this file, which runs none of its code:

    oneshot-fl report --results THIS.zip --out report

Each study has a folder with its runs (`metrics.csv`) and their means (`summary.md`).
`provenance.json` has the libraries' versions and the data's digests. To run the studies again,
unpack this file, read its plug-ins, and put your own paths in its config, wherever that has `…` or
`file:NAME`.
"""
_log = logging.getLogger(__name__)


def write_archive(results: Path, out: Path, *, force: bool = False) -> None:
    if out.suffix != ".zip":
        raise UserError(f"An archive is a zip file. Give --out a name such as {out.stem}.zip.")
    check_output(out, force=force)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        steps = redraw(results, folder, [{"figures": {"samples": False, "font": DEFAULT_FONT}}])
        tables = [s for s in steps if getattr(s, "func", None) in (tabulate_study, tabulate_table)]
        for step in track(tables, "Tables"):
            step()
        studies = [CollectedStudy.load(file.parent) for file in sorted(folder.glob(f"*/{NAME}"))]
        for note in missing_notes(studies):
            _log.warning("Warning: %s", note)
        if not (results / CHOICES).exists():
            _log.warning("Warning: %s has no page yet, so no declared target is known.", results)
        choices = _portable(read_choices(results))
        write_text(folder / CHOICES, json.dumps(choices, indent=1) + "\n")
        copy_plugin_figures(choices["targets"], results, folder)
        write_text(folder / "provenance.json", json.dumps(_provenance(studies), indent=1) + "\n")
        write_text(folder / "README.md", _README)
        for number, record in enumerate(_records(results, studies)):
            _write_config(record, choices, folder / f"run{number + 1}" if number else folder)
        with atomic_path(out) as file, zipfile.ZipFile(file, "w") as archive:
            for path in filter(Path.is_file, sorted(folder.rglob("*"))):
                undated = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                undated.external_attr = 0o644 << 16
                archive.writestr(undated, path.read_bytes(), zipfile.ZIP_DEFLATED)


def copy_plugin_figures(targets: dict[str, Any], source: Path, to: Path) -> None:
    """Only their plug-ins can draw them again."""
    for file in source.glob("figures/*"):
        if file.stem in targets and targets[file.stem].get("kind") not in KINDS:
            with atomic_path(to / "figures" / file.name) as copy:
                shutil.copyfile(file, copy)


def _portable(choices: dict[str, Any]) -> dict[str, Any]:
    """Without images, and without a font that is a file on one machine."""
    look = {key: value for key, value in choices["figures"].items() if key != "samples"}
    if font_file(str(look.get("font"))):
        del look["font"]
    return choices | {"figures": look, "files": {}}


def _provenance(studies: list[CollectedStudy]) -> dict[str, list[dict[str, Any]]]:
    runs = [run for study in studies for run in study.records if not run["missing"]]
    datasets = [each for study in studies for each in study.inputs["datasets"]]
    files = {run["columns"]["dataset"]: run.get("dataset_digest") for run in runs}
    return {
        "versions": _distinct(run["versions"] for run in runs),
        "datasets": _distinct(
            {"name": d["name"], "files": files.get(d["name"]), "prepared": d.get("fingerprint")}
            for d in datasets
        ),
        "weights": _distinct(
            {"name": run["columns"]["weights"], "digest": run["weights_digest"]}
            for run in runs
            if run["weights_digest"]
        ),
    }


def _distinct(values: Iterable[Any]) -> list[Any]:
    return [*{json.dumps(value): value for value in values}.values()]


def _records(results: Path, studies: list[CollectedStudy]) -> list[StudyRecord]:
    """For each study the latest command that planned all of its runs. Each config comes once."""
    stored = sorted(read_records(results / "store"), key=lambda pair: -pair[0].stat().st_mtime)
    found: dict[str, StudyRecord] = {}
    for study in studies:
        jobs = {
            run["result_folder"].partition("/")[2] for run in study.records if not run["missing"]
        }
        own = (r for _, r in stored if r.study == study.name and r.config and jobs <= {*r.jobs})
        if record := next(own, None):
            found.setdefault(record.model_dump_json(include={"config", "sources"}), record)
        else:
            _log.warning(
                "Warning: the archive lacks the config and the plug-ins of study %s, as %s has no "
                "record of them. Running the workflow there again records them.",
                *(study.name, results / "store"),
            )
    return list(found.values())


def _write_config(record: StudyRecord, choices: dict[str, Any], folder: Path) -> None:
    values, base = dict(record.config), merge({}, read_yaml(base_config()))
    values["studies"] = {
        name: _replacing(base["studies"].get(name), study)
        for name, study in values["studies"].items()
    }
    targets = {n: t for n, t in choices["targets"].items() if t["study"] in values["run"]}
    values |= {"targets": targets, "figures": choices["figures"]}
    given = {key: value for key, value in values.items() if value}
    write_text(folder / "config.yaml", yaml.safe_dump(given, sort_keys=False, allow_unicode=True))
    for name, source in record.sources.items():
        cleaned = _ABSOLUTE.sub(_unless_arithmetic, source)
        if cleaned != source:
            _log.warning("Warning: %s names local paths. The archive has %s there.", name, HIDDEN)
        write_text(folder / name, cleaned)


def _unless_arithmetic(found: re.Match[str]) -> str:
    """Text such as `/n/2` is a path if it starts a string, or if its top folder is here."""
    starts_string = found.string[: found.start()].endswith(("'", '"'))
    return HIDDEN if starts_string or Path(found[1]).expanduser().exists() else found[0]


def _replacing(inherited: Any, own: Any) -> Any:
    """A config is merged over the shipped one, so what it removed from that needs a `null`."""
    if not (isinstance(inherited, dict) and isinstance(own, dict)):
        return own
    kept = {key: _replacing(inherited.get(key), value) for key, value in own.items()}
    return kept | {key: None for key in inherited if key not in own}


def unpack(file: Path, folder: Path) -> Path:
    """Only what figures are drawn from. An archive may come from anyone."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if _READ.fullmatch(each.filename)]
            if len(members) > MAX_FILES or sum(each.file_size for each in members) > MAX_BYTES:
                raise UserError(
                    f"{file} holds over {MAX_FILES:,} files or {MAX_BYTES // 10**9} GB. If you "
                    "trust it, unpack it yourself and give the folder."
                )
            if any(each.compress_type > zipfile.ZIP_DEFLATED for each in members):
                raise NotImplementedError("it is packed in another way")  # with no bound on memory
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise UserError(
            f"{file} is cut off, or is not from `oneshot-fl archive` ({error}). Get another copy."
        ) from error
    if not any(folder.glob(f"*/{NAME}")):
        raise UserError(f"{file} holds no study. Give a file from `oneshot-fl archive`.")
    write_text(folder / CHOICES, json.dumps(_portable(read_choices(folder))))
    return folder
