"""The checks on one node. They have a process of their own, which a broken GPU may well kill."""

import gc
import os
import socket
import sys
from pathlib import Path

import torch

from oneshot_fl.cluster.checks import Finding, Findings, NodeRequest, Report, report_path
from oneshot_fl.cluster.checkup import PathCheck, check_paths
from oneshot_fl.cluster.choices import time_choices
from oneshot_fl.errors import UserError
from oneshot_fl.plan.speeds import Measurement
from oneshot_fl.store.files import write_text
from oneshot_fl.store.locks import is_locked, try_lock
from oneshot_fl.training.devices import check_build, gpu_name, open_device
from oneshot_fl.training.machine import BF16_CAPABILITY


def _files(request: NodeRequest) -> Findings:
    if unread := [str(path) for path in request.files if not os.access(path, os.R_OK)]:
        fix = "Move it to a disk that the nodes share."
        yield Finding("fault", "own files", f"This node cannot read {', '.join(unread)}. {fix}")
    elif request.files:
        yield Finding("ok", "own files", "Your data, weights and plug-ins can be read from here.")


def _locks(request: NodeRequest, own: Path) -> Findings:
    try:
        lock = try_lock(own)
    except OSError as error:
        fix = "Set `results_dir` to a folder on another file system."
        yield Finding("fault", "locks", f"{own} cannot be locked: {error.strerror}. {fix}")
        return
    if lock:
        lock.close()
    if is_locked(request.held_lock):
        yield Finding("ok", "locks", "A lock that another process holds is seen here.")
    else:
        yield Finding(
            "warning",
            "locks",
            "A lock that the doctor holds is not seen here, so after a killed run a job may be "
            "computed twice. `scancel` a killed run's jobs before you start again, or ask for a "
            "file system that is mounted with `flock`.",
        )


def _build(request: NodeRequest) -> Findings:
    try:
        check_build(request.build_for)
        has_code = f", with code for {', '.join(request.build_for)}" * bool(request.build_for)
        yield Finding("ok", "torch", f"Version {torch.__version__}{has_code}.")
    except UserError as error:
        yield Finding("fault", "torch", str(error))


def _path(check: PathCheck, device: str, precision: str, is_used: bool) -> Finding:
    topic = f"{precision} {check.name}"
    off = f"differs from the CPU by {check.difference:.1e}, and the limit is {check.tolerance:.0e}"
    if check.ok:
        compared = f"; it {off}" if device == "cuda" else ""
        speed = f"{check.images_per_second:,.0f} images/s{compared}."
        if check.refusal:
            fix = "Its numbers are right; another torch build may be faster."
            return Finding("warning", topic, f"{speed} {check.refusal} {fix}")
        return Finding("ok", topic, speed)
    fix = "Use `precision: fp32`."
    if precision == "fp32":
        fix = "Do not train here; try another GPU or torch build, and report this line as a bug."
    what = f"It failed: {check.error.rstrip('.')}" if check.error else f"It {off}"
    return Finding("fault" if is_used else "warning", topic, f"{what}. {fix}")


def _cpu(request: NodeRequest) -> Findings:
    for precision in dict.fromkeys(["fp32", *request.precisions]):
        yield from (_path(each, "cpu", precision, True) for each in check_paths("cpu", precision))


def _gpu(request: NodeRequest, report: Report) -> Findings:
    open_device("cuda", "fp32", request.expected)
    capability = float("{}.{}".format(*torch.cuda.get_device_capability()))
    yield Finding(
        "ok", "GPU", f"{gpu_name()}, of compute capability {capability}, runs this torch."
    )
    precisions = ["fp32", "tf32", "bf16"] if capability >= BF16_CAPABILITY else ["fp32"]
    if lacking := [each for each in request.precisions if each not in precisions]:
        fix = "Use an A100 or newer, or `precision: fp32`."
        yield Finding(
            "fault", "bf16", f"The config needs {lacking[0]}, which this GPU lacks. {fix}"
        )
    elif "bf16" not in precisions:
        yield Finding(
            "note", "bf16", "This GPU has neither bf16 nor tf32, and no job here uses them."
        )
    report.speeds = Measurement(gpu=gpu_name(), images_per_second={})
    for precision in precisions:
        checks, is_used = check_paths("cuda", precision), precision in ("fp32", *request.precisions)
        rates = {check.name: check.images_per_second for check in checks if check.ok}
        report.speeds.images_per_second[precision] = rates
        yield from (_path(check, "cuda", precision, is_used) for check in checks)
    if request.trial and request.trial.settings["precision"] in precisions:
        yield from time_choices(request.trial, precisions)


def _checks(path: Path, report: Report) -> Findings:
    request = NodeRequest.model_validate_json(path.read_bytes())
    yield Finding("ok", "folder", f"{socket.gethostname()} reads and writes the results folder.")
    yield from _files(request)
    yield from _locks(request, path.with_suffix(".lock"))
    yield from _build(request)
    try:
        if request.train_on:
            yield from _gpu(request, report) if request.train_on == "cuda" else _cpu(request)
    except UserError as error:
        yield Finding("fault", "GPU" if request.train_on == "cuda" else "CPU", str(error))


def answer(request: Path) -> None:
    """The report is written as it grows, so that a crash loses no finding."""
    report = Report()
    for finding in _checks(request, report):
        report.findings.append(finding)
        write_text(report_path(request), report.model_dump_json())
    report.is_whole = True
    write_text(report_path(request), report.model_dump_json())


if __name__ == "__main__":
    gc.freeze()  # or each graph's capture walks all that importing torch made
    answer(Path(sys.argv[1]))
