"""The claims scorecard, as text."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from oneshot_fl.report.claims import Claim, Score
from oneshot_fl.report.table import Block, ReportTable

METHOD = (
    "Ours is a mean of differences paired by seed, with a 95% interval for the error of the seeds "
    "and of the test set. With the paper’s recipe, a claim holds when the whole interval meets its "
    "condition, and does not hold when none of it does. With any other, these two cases show only "
    "the same or the opposite direction at this scale, where a claim that sets a limit points the "
    "opposite way if it is exceeded. All else is inconclusive. Each claim was fixed before the "
    "run, and has its own interval: they are not adjusted for the number of claims."
)


def condition(claim: Claim) -> str:
    low, high = (f"{round(bound, 2):g}".replace("-", "−") for bound in claim.bounds)
    if claim.bounds[1] == math.inf:
        return f"above {low}"
    return f"below {high}" if claim.bounds[0] == -math.inf else f"between {low} and {high}"


def number(value: float | None) -> str:
    """Two decimals, or as many as keep a small value from reading as 0."""
    if value is None or math.isnan(value):
        return "n/a"
    text = f"{value:.1g}" if 0 < abs(value) < 0.005 else f"{value + 0.0:.2f}"
    return text.replace("-", "−")


def published(claim: Claim) -> str:
    return "not given" if claim.published is None else number(claim.published)


def interval(score: Score) -> str:
    ours = score.ours
    return "" if math.isnan(ours.low) else f"[{number(ours.low)}, {number(ours.high)}]"


def tally(scores: Sequence[Score]) -> str:
    counts = Counter(score.verdict for score in scores)
    return "; ".join(f"{verdict}, {count}" for verdict, count in counts.most_common())


def scorecard_table(papers: Mapping[str, Sequence[Score]], notes: list[str]) -> ReportTable:
    data = pd.DataFrame(
        {
            "paper": title,
            "claim": score.claim.text,
            "source": score.claim.source,
            "quantity": score.claim.quantity,
            "holds_if": condition(score.claim),
            "published": score.claim.published,
            "published_scope": score.claim.published_scope,
            "ours": score.ours.mean,
            "low": score.ours.low,
            "high": score.ours.high,
            "pairs": score.pairs,
            "scope": score.scope,
            "verdict": score.verdict.value,
            "reason": score.reason,
            "at_papers_scale": score.at_papers_scale,
            "interval_verdict": score.interval_verdict.value,
        }
        for title, scores in papers.items()
        for score in scores
    )
    blocks = [_block(title, scores) for title, scores in papers.items()]
    return ReportTable("Claims scorecard.", blocks, data, [METHOD, *notes])


def _block(title: str, scores: Sequence[Score]) -> Block:
    rows = [
        [
            _aside(score.claim.text, score.claim.source),
            f"{score.claim.quantity}: {condition(score.claim)}",
            _aside(published(score.claim), score.claim.published_scope),
            _aside(f"{number(score.ours.mean)} {interval(score)}", score.scope),
            _aside(score.verdict, score.reason.rstrip(".")),
        ]
        for score in scores
    ]
    header = ["Claim", "Condition", "Published", "Ours, 95% interval", "Verdict"]
    return Block(header, rows, len(header), f"{title}:")


def _aside(text: str, aside: str) -> str:
    return f"{text} ({aside})" if aside else text
