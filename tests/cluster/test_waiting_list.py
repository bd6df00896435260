"""Slurm's words here are those of Slurm 22.05."""

from collections import Counter

import pytest

from oneshot_fl.cluster.slurm import SlurmError, read_refusal
from oneshot_fl.cluster.waiting_list import PATIENCE, QueueRequest, WaitingList

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = f"\n{FAILED}Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"  # noqa: E501
LIMIT = f"sbatch: error: AssocMaxSubmitJobLimit{POLICY}"
TOO_LONG = f"sbatch: error: QOSMaxWallDurationPerJobLimit{POLICY}"
OWN_WORDS = f"sbatch: error: This is against our rules\n{FAILED}Unspecified error"


@pytest.mark.parametrize(
    ("text", "verdict", "fix"),
    [
        (LIMIT, "full", "`jobs`"),
        (f"QOSGrpSubmitJobsLimit{POLICY}", "full", "`jobs`"),
        (f"{FAILED}Resource temporarily unavailable", "wait", ""),
        (f"{FAILED}Socket timed out on send/recv operation", "wait", ""),
        (f"{FAILED}Unable to contact slurm controller (connect failure)", "wait", ""),
        (f"{FAILED}Required partition not available (inactive or drain)", "wait", ""),
        (f"{FAILED}Invalid account or account/partition combination", "stop", "`account`"),
        (f"{FAILED}Invalid partition name specified", "stop", "partitions"),
        (f"{FAILED}Invalid feature specification", "stop", "`gpus`"),
        (f"AssocGrpBillingMinutes{POLICY}", "stop", "used up"),
        (TOO_LONG, "skip", "`max_hours`"),
        ("PartitionTimeLimit", "skip", "`max_hours`"),
        (f"QOSMaxMemoryPerJob{POLICY}", "skip", "`max_memory_gb`"),
        (f"{FAILED}Requested node configuration is not available", "skip", "No node"),
        (OWN_WORDS, "unknown", ""),
        # Why a queued job waits its turn is no cause for a warning.
        ("AssocGrpGRESRunMinutes", "unknown", ""),
        ("QOSMaxMemoryPerUser", "unknown", ""),
        ("Priority", "unknown", ""),
    ],
)
def test_what_a_refusal_means(text, verdict, fix):
    refusal = read_refusal(text)
    assert (refusal.verdict, fix in refusal.fix) == (verdict, True)


class Slurm:
    def __init__(self, error):
        self.error, self.calls, self.taken, self.given_up = error, 0, {}, {}
        self.list = WaitingList(self.sbatch, self.given_up.__setitem__)

    def sbatch(self, job, partitions):
        self.calls += 1
        if error := self.error(job, partitions):
            raise SlurmError(error)
        assert job not in self.taken
        self.taken[job] = partitions

    def offer(self, jobs, partitions="gpu"):
        for job in jobs:
            self.list.offer(QueueRequest(job, partitions, size=job, priority=job))

    def rounds(self, count, busy=False, others=False, **pending):
        for _ in range(count):
            self.list.next_round(busy=busy, others=others, pending=Counter(pending))


def test_a_submit_limit_is_waited_out_with_one_call_a_round_and_holds_up_no_other_partition(capsys):
    room = 0
    slurm = Slurm(lambda job, where: where == "gpu" and len(slurm.taken) >= room and LIMIT)
    slurm.offer(range(100))
    slurm.offer([100], "cpu")
    slurm.rounds(50, busy=True)
    assert (slurm.calls, [*slurm.taken]) == (52, [100])
    room = 3
    slurm.rounds(1)
    assert [*slurm.taken] == [100, 99, 98]  # by priority
    room = 1000
    slurm.rounds(2)
    assert (len(slurm.taken), slurm.given_up) == (101, {})
    assert capsys.readouterr().err.count("AssocMaxSubmitJobLimit") == 1


def test_a_submit_limit_is_no_full_queue_once_the_user_has_no_job_in_it():
    slurm = Slurm(lambda job, where: LIMIT)
    slurm.offer([0])
    slurm.rounds(50, others=True)
    slurm.rounds(PATIENCE["full"] - 1)
    assert not slurm.given_up
    slurm.rounds(1)
    assert "set `account`" in str(slurm.given_up[0])


def test_a_controller_that_is_down_is_waited_for_with_nothing_queued():
    slurm = Slurm(lambda job, where: f"{FAILED}Unable to contact slurm controller")
    slurm.offer([0])
    slurm.rounds(100)
    assert (slurm.calls, slurm.given_up) == (101, {})


def test_a_job_that_is_too_large_holds_up_no_other():
    slurm = Slurm(lambda job, where: job == 1 and TOO_LONG)
    slurm.offer(range(3))
    assert ([*slurm.taken], [*slurm.given_up]) == ([0, 2], [1])


def test_a_clusters_own_words_are_waited_out_while_our_other_jobs_may_be_the_cause():
    slurm = Slurm(lambda job, where: OWN_WORDS)
    slurm.offer([0])
    slurm.rounds(50, busy=True)
    slurm.rounds(PATIENCE["unknown"] - 1, others=True)
    assert not slurm.given_up
    slurm.rounds(1)
    assert "This is against our rules" in str(slurm.given_up[0])


def test_where_a_job_may_name_one_partition_it_takes_the_shortest_queue_that_has_room():
    slurm = Slurm(lambda job, where: ("," in where and OWN_WORDS) or (where == "full" and LIMIT))
    slurm.rounds(1, slow=2)
    slurm.offer(range(4), "slow,full,fast")
    assert [*slurm.taken.values()] == ["fast", "fast", "slow", "fast"]
    assert slurm.calls == 4 + 2  # the list and the full partition were each tried once


def test_a_partition_that_does_not_exist_is_not_passed_over():
    slurm = Slurm(lambda job, where: "typo" in where and "Invalid partition name specified")
    slurm.offer([0], "gpu,typo")
    assert (slurm.taken, slurm.given_up[0].verdict) == ({}, "stop")
