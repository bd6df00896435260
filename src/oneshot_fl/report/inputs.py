"""The datasets and starting weights behind a study's results, as the page describes them."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from oneshot_fl.data.summary import sample_sheet, summarize
from oneshot_fl.errors import UserError
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.table import Block, ReportTable
from oneshot_fl.store.results import Result

Description = dict[str, Any]


def describe_inputs(
    finished: Iterable[tuple[Mapping[str, Any], Result]], *, samples: bool
) -> dict[str, list]:
    """`finished` has each planned row with its result. Each distinct input is described once."""
    describers = {"dataset": _with_samples if samples else _dataset, "weights": _weights}
    found: dict[str, dict[str, Description]] = {"dataset": {}, "weights": {}}
    for row, result in finished:
        for kind, describe in describers.items():
            if (path := row.get(kind)) and path not in found[kind]:
                identity = {"name": row["columns"][kind], "folder": Path(path).parts[-3]}
                found[kind][path] = identity | _if_still_there(path, result, describe)
    return {"datasets": [*found["dataset"].values()], "weights": [*found["weights"].values()]}


def _if_still_there(
    path: str, result: Result, describe: Callable[[Result], Description]
) -> Description:
    """An input that no job needs may be deleted, and is not made again only to be shown."""
    if not Path(path).exists():
        return {"gone": "It had been deleted from the store"}
    try:
        stored = Result(path)
        if stored.info["fingerprint"] not in result.info["made_from"].values():
            return {"gone": "The store had another version than the one that these runs used"}
        return describe(stored) | {"fingerprint": stored.info["fingerprint"]}
    except UserError as error:
        print(error, flush=True)
        return {"gone": f"The file in {'/'.join(Path(path).parts[-5:-1])} was damaged"}


def _dataset(stored: Result) -> Description:
    return summarize(stored) | {"groups": stored.info.get("groups") or []}


def _with_samples(stored: Result) -> Description:
    if "noun" in (described := _dataset(stored)):  # no row and no text is ever shown
        return described
    sheet, file = sample_sheet(stored), io.BytesIO()
    sheet.save(file, "JPEG", quality=85)
    image = {"data": base64.b64encode(file.getvalue()).decode(), "kind": "jpeg"}
    return described | {"samples": image | {"width": sheet.width, "height": sheet.height}}


def _weights(stored: Result) -> Description:
    return {
        "source": stored.info.get("source"),
        "tensors": len(stored.names),
        "account": stored.info.get("account", []),
        "notes": stored.info.get("notes", []),
    }


_MAX_ROWS = 200


def distinct_inputs(studies: Iterable[CollectedStudy], kind: str) -> list[dict[str, Any]]:
    """Each of the `datasets` or `weights` once, with the studies that use it."""
    found: dict[tuple[str, str | None], dict[str, Any]] = {}
    for study in studies:
        for each in study.inputs[kind]:
            key = each["folder"], each.get("fingerprint")
            found.setdefault(key, each | {"studies": []})["studies"].append(study.name)
    return list(found.values())


def class_counts(dataset: dict[str, Any]) -> ReportTable:
    counts = dataset["class_counts"]
    rows = zip(dataset["classes"], counts["train"], counts["test"], strict=True)
    things = f"{dataset.get('noun', 'image')}s"
    return _table(["class", f"training {things}", f"test {things}"], list(rows), "classes")


def columns(dataset: dict[str, Any]) -> ReportTable:
    return _table(["column", "holds", "missing in training"], dataset["columns"], "columns", 2)


def client_counts(dataset: dict[str, Any]) -> ReportTable:
    rows = [
        (str(client), sum(held), sum(map(bool, held)), dataset["classes"][held.index(max(held))])
        for client, held in enumerate(dataset["client_counts"])
    ]
    rows = [(name, images, classes, top if images else "") for name, images, classes, top in rows]
    trained = f"training {dataset.get('noun', 'image')}s"
    return _table(["client", trained, "classes", "largest class"], rows, "clients")


def _table(header: list[str], rows: list[tuple], plural: str, labels: int = 1) -> ReportTable:
    text = [[f"{c:,}" if isinstance(c, int) else c for c in row] for row in rows[:_MAX_ROWS]]
    cut = [f"The first {_MAX_ROWS} of {len(rows):,} {plural}; a study’s inputs.json has all."]
    return ReportTable(
        "", [Block(header, text, labels)], pd.DataFrame(), cut * (len(rows) > _MAX_ROWS)
    )
