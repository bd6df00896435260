"""An evaluation in words, and as one HTML file that needs no other."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import printable
from oneshot_fl.report.markup import template
from oneshot_fl.store.files import write_text

OVERALL = "(all)"
_MOST_CLASSES, _MOST_SITES = 40, 30


def _sites(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The first model's figures. One site is its own total."""
    names = list(table["site"].unique())
    first, sites = table[table["model"] == table["model"].iloc[0]], []
    for name in names if len(names) > 2 else names[:1]:
        rows = first[first["site"] == name]
        by_metric = {metric: own.to_dict("records") for metric, own in rows.groupby("metric")}
        sites.append({"name": "All sites" if name == OVERALL else name, "key": name} | by_metric)
    return sites


def _comparisons(table: pd.DataFrame, sites: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for site in sites:
        own = table[table["site"] == site["key"]].set_index("model")
        for model, row in own[own["metric"] == "accuracy_gain"].iterrows():
            verdict = "better" if row["low"] > 0 else "worse" if row["high"] < 0 else "not clear"
            other = own.loc[own["metric"] == "accuracy", "value"][model]
            yield {**row, "site": site["name"], "model": model, "other": other, "verdict": verdict}


def summary(table: pd.DataFrame) -> Iterator[str]:
    sites = _sites(table)
    for site in sites:
        (accuracy,), (confidence,) = site["accuracy"], site["mean_confidence"]
        yield (
            f"{printable(site['name'])}: accuracy {accuracy['value']:.1f}% ({accuracy['low']:.1f} "
            f"to {accuracy['high']:.1f}) on {accuracy['samples']:,} samples, at a mean confidence "
            f"of {confidence['value']:.1f}%."
        )
    for row in _comparisons(table, sites):
        yield (
            f"Against {printable(row['model'])} on {printable(row['site'])}: {row['value']:+.1f} "
            f"points ({row['low']:+.1f} to {row['high']:+.1f}), which is {row['verdict']}."
        )
    if len(sites) > 1:
        key = [f"{n} is {printable(site['name'])}" for n, site in enumerate(sites[:-1], 1)]
        yield f"The page numbers the sites: {some_of(key, _MOST_SITES)}."


def _confusion(site: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    counts = {(row["class"], row["predicted"]): int(row["value"]) for row in site["confusion"]}
    totals = {row["class"]: row["samples"] for row in site["recall"] if row["class"] in classes}
    named = sorted({*totals, *(predicted for true, predicted in counts if true in totals)})
    columns = [name for name in named if len(named) <= _MOST_CLASSES or name in classes]
    return {"counts": counts, "totals": totals, "columns": columns}


def write_page(path: Path, table: pd.DataFrame, notes: list[str]) -> None:
    """The page is for sharing, so it numbers the sites and the models."""
    sites_named, models = (table[key].unique() for key in ("site", "model"))
    numbered = {name: f"Site {n}" for n, name in enumerate(sites_named, 1)} | {OVERALL: OVERALL}
    others = {name: f"Other model {n}" for n, name in enumerate(models)}
    table = table.assign(site=table["site"].map(numbered), model=table["model"].map(others))
    sites = _sites(table)
    hardest = sorted(sites[-1]["recall"], key=lambda row: row["value"])
    classes = sorted(row["class"] for row in hardest[:_MOST_CLASSES])
    detailed = [sites[-1], *sites[:-1][:_MOST_SITES]]
    page = template("evaluation.html.j2").render(
        notes=notes,
        sites=sites,
        comparisons=list(_comparisons(table, sites)),
        classes=classes,
        is_cut=len(hardest) > len(classes) or len(sites) > len(detailed),
        detailed=[site | {"matrix": _confusion(site, classes)} for site in detailed],
    )
    write_text(path, page)
