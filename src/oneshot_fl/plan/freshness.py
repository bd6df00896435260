"""Which stored results still count. It reads their headers, and never an array or a file's time."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass
from functools import cache

from oneshot_fl.config.identity import digest
from oneshot_fl.stages.job import Job, parts_of
from oneshot_fl.store.job_folder import RESULT, JobFolder


@dataclass(frozen=True)
class _Header:
    fingerprint: str
    made_from: dict[str, str]
    digest: str
    is_published: bool


def _header(folder: JobFolder) -> _Header | None:
    if not (stored := folder.stored()):
        return None
    info, is_published = stored.info, stored.path == folder.result
    return _Header(info["fingerprint"], info["made_from"], digest(info), is_published)


@cache
def _upstream(job: Job) -> dict[str, Job]:
    """The jobs behind the entries of its result's `made_from`."""
    makers, found = {earlier.result: earlier for earlier in job.after}, dict[str, Job]()
    for part, path, passes_on in parts_of(job.inputs):
        found |= _upstream(makers[path]) if passes_on else {}
        found[part] = makers[path]
    return found


class _Survey:
    def __init__(self, jobs: list[Job], keeps_old: bool) -> None:
        self.keeps_old = keeps_old
        self.started = [job for job in jobs if job.folder.path.exists()]
        self.headers = {job: header for job in self.started if (header := _header(job.folder))}

    def has_changed(self, earlier: Job, recorded: str | None) -> bool:
        if earlier not in self.headers or recorded in (None, self.headers[earlier].fingerprint):
            return False
        others = map(_header, earlier.folder.other_versions() if self.keeps_old else ())
        return recorded not in (header.fingerprint for header in others if header)

    def why_it_may_change(self, job: Job) -> str | None:
        folder = job.folder
        if folder.is_marked("forced"):
            return "forced by a run that did not finish"
        if (folder.staging / RESULT).exists():
            return "finished, and only has to be moved into place"
        if job not in self.headers:
            return None
        for part, earlier in _upstream(job).items():
            if self.has_changed(earlier, self.headers[job].made_from.get(part)):
                return f"an input changed: the result of {earlier.rule}"
        stored = job.source and folder.stored()
        if stored and job.was_prepared_otherwise(stored, self.keeps_old):
            return "its groups changed, or version 0.1.0 did not search it for copies"
        if not (self.keeps_old or job.ran_this_code()):
            return "a module that its plug-in imports changed"
        return None

    def expectations(self, jobs: list[Job], damaged: Set[Job]) -> dict[Job, set[str]]:
        """For each lost result, the fingerprints that later results recorded of it."""
        expected = defaultdict(set)
        for job in jobs if not self.keeps_old else ():
            for part, earlier in _upstream(job).items():
                is_gone = earlier not in self.headers or earlier in damaged
                if is_gone and (recorded := self.headers[job].made_from.get(part)):
                    expected[earlier].add(recorded)
        return expected


@dataclass(frozen=True)
class Freshness:
    """What the store held when it was read."""

    finished: set[Job]
    """The jobs whose result counts."""
    outdated: dict[Job, str]
    """Why a stored result does not count. It stays until it is replaced."""
    headers: dict[Job, str]
    """A digest of each result's header, which changes whenever the result is remade."""
    expected: dict[Job, str]
    """The fingerprint that a lost result must have again, for later ones to stay finished."""


def survey(jobs: list[Job], forced: Set[Job], keeps_old: bool) -> Freshness:
    """The jobs are in an order in which they can run."""
    store = _Survey(jobs, keeps_old)
    damaged = {job for job in store.headers if job.folder.is_marked("damaged")}
    causes = {job: why for job in store.started if (why := store.why_it_may_change(job))}
    sound = [job for job in store.headers if job not in causes]
    expected = store.expectations(sound, damaged)
    causes |= {job: "results differ on what it held" for job in expected if len(expected[job]) > 1}
    causes |= dict.fromkeys(forced, "forced")
    for job in jobs:
        if job not in causes and any(earlier in causes for earlier in job.after):
            causes[job] = "checked once its inputs are remade, and redone only if they changed"
    _upstream.cache_clear()
    outdated = {job: why for job, why in causes.items() if job in store.headers}
    cut_off = (j for j in store.started if j not in store.headers and j.folder.result.exists())
    outdated |= dict.fromkeys([*damaged, *cut_off], "its result is damaged")
    return Freshness(
        {job for job, h in store.headers.items() if h.is_published and job not in outdated},
        outdated,
        {job: header.digest for job, header in store.headers.items()},
        {job: min(found) for job, found in expected.items() if job not in causes},
    )
