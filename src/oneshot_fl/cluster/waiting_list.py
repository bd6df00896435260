"""Holds the jobs that Slurm refuses for now, and offers them again unchanged."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, get_args

from oneshot_fl.cluster.slurm import Refusal, SlurmError, Verdict
from oneshot_fl.plan.events import say

PATIENCE = {"full": 12, "unknown": 3}
"""Rounds for which such a refusal is tried again, once no queued job can be its cause."""


@dataclass(frozen=True, eq=False)
class QueueRequest:
    job: Any
    partitions: str
    """As `sbatch -p` takes them."""
    size: Hashable
    """The rest of what it asks for. Slurm gives equal requests the same answer."""
    priority: float = 0


class WaitingList:
    """`sbatch` offers a job to some partitions, and raises `SlurmError` if it is refused."""

    def __init__(
        self, sbatch: Callable[[Any, str], None], give_up: Callable[[Any, Refusal], None]
    ) -> None:
        self._sbatch, self._give_up = sbatch, give_up
        self._waiting: list[QueueRequest] = []
        self._refused: dict[Hashable, Refusal] = {}  # in this round, to spare the controller
        self._pending = Counter[str]()
        self._idle_rounds, self._takes_lists = Counter[str](), True
        self._said: set[str] = set()

    def offer(self, request: QueueRequest) -> None:
        if not (refusal := self._submit(request)):
            self._idle_rounds.clear()
        elif refusal.verdict == "wait" or (
            self._idle_rounds[refusal.verdict] < PATIENCE.get(refusal.verdict, 0)
        ):
            self._waiting.append(request)
            self.say_once(f"Slurm refuses jobs for now, so they wait and try again: {refusal}")
        else:
            self._give_up(request.job, refusal)

    def next_round(self, *, busy: bool, others: bool, pending: Counter[str]) -> None:
        """Offer each waiting job again.

        `busy` says that Slurm holds jobs of this run, and `others` that it holds other jobs of the
        user's. `pending` counts this run's jobs that are yet to start, by their partitions.
        """
        # Slurm says the same of a full queue as of an account that may submit nothing.
        for verdict, explained in (("unknown", busy), ("full", busy or others)):
            idle = self._waiting and not explained
            self._idle_rounds[verdict] = self._idle_rounds[verdict] + 1 if idle else 0
        self._refused, self._pending = {}, pending
        waiting, self._waiting = self._waiting, []
        for request in sorted(waiting, key=lambda request: -request.priority):
            self.offer(request)

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

    def _submit(self, request: QueueRequest) -> Refusal | None:
        """Where a list of partitions is refused, the one with our shortest queue goes first."""
        names, of_list = request.partitions.split(","), None
        if self._takes_lists or len(names) == 1:
            of_list = self._ask(request, request.partitions)
            if not of_list or len(names) == 1 or of_list.verdict in ("wait", "full", "stop"):
                return of_list
        refusals = []
        for name in sorted(names, key=self._pending.__getitem__):
            if refusal := self._ask(request, name):
                refusals.append(refusal)
                continue
            if of_list and of_list.verdict == "unknown":
                self._takes_lists = False
                say(f"Each job names one partition, since Slurm refused a list: {of_list.cause}.")
            return None
        return min(refusals, key=lambda r: get_args(Verdict).index(r.verdict))

    def _ask(self, request: QueueRequest, partitions: str) -> Refusal | None:
        alike = partitions, request.size
        if known := self._refused.get(partitions) or self._refused.get(alike):
            return known
        try:
            self._sbatch(request.job, partitions)
        except SlurmError as error:
            refusal = error.refusal
            self._refused[partitions if refusal.verdict in ("wait", "full") else alike] = refusal
            return refusal
        self._pending[partitions] += 1
        return None
