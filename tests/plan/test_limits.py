"""What cannot fit is refused when planning, and planning writes nothing that it must."""

import os
import pickle
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from checkout import ROOT, tiny
from digit_files import write_digits
from pipeline import run_all
from planning import command, planned, pretend_to_run, saved

from oneshot_fl.config.identity import run_name
from oneshot_fl.config.load import parse_config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.errors import UserError
from oneshot_fl.plan import memory
from oneshot_fl.plan.own_models import check_own_uploads
from oneshot_fl.plan.plan import Plan
from oneshot_fl.stages.cost import estimate
from oneshot_fl.stages.planner import Planner
from oneshot_fl.store.results import Result

WIDE = {"model": "mlp", "image_size": 224}
HEAD = {"model": "resnet50", "width": 128, "weights": "random"}
HEAD |= {"gaussian_head.depths": 3, "gaussian_head.quadrants": True}
MERGES = ["regmean", "fedfisher", "fisher_merge"]


@pytest.fixture(autouse=True)
def a_machine_of_8_gb(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "cgroup" not in request.node.name:
        monkeypatch.setattr(memory, "host_memory", lambda: 8 * 10**9)


def study(methods, top=None, **settings):
    return tiny({"studies": {"mine": {"methods": methods}}}, top or {}, **settings)


def plan_says(config, *flags, fails=False):
    return command("plan", "--configfile", saved(Path("mine.yaml"), config), *flags, fails=fails)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "mlp", "fedfisher.rank": 3, "fedfisher.holdout_images": 1},
        {"model": "cnn", "regmean.convolutions": False, "fedfisher.curvature": "diagonal"},
        {"model": "resnet10", "norm": "batch"},
    ],
    ids=lambda settings: settings["model"],
)
def test_the_planned_size_of_an_upload_is_the_stored_one(tmp_path, settings):
    small = {"image_size": 16, "width": 4, "epochs": 1, "fedfisher.steps": 1}
    plan = run_all(tmp_path, {"methods": MERGES}, **small | settings)
    uploads = [job for job in plan.jobs() if job.rule == "compute_upload"]
    assert len(uploads) == 6
    for job in uploads:
        sent = Result(job.result).under("")
        assert estimate(job, "cpu").disk_bytes == sum(array.nbytes for array in sent.values())
        image = Result(job.inputs["dataset"])["train_images"][0]
        has_images = any(array.shape[1:] == image.shape for array in sent.values())
        assert has_images == bool(job.settings.get("fedfisher.holdout_images"))


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("regmean", WIDE, ["271.9 GB", "`hidden.0` is 150,529", "`image_size` (224)"]),
        ("fedfisher", WIDE, ["`hidden.0`", "`fedfisher.curvature: diagonal`"]),
        ("regmean", {"width": 512}, ["`layer4.0.conv2`", "`width` (512)", "convolutions: false"]),
        ("fedfisher", {"width": 64, "clients": 40, "train_size": 900}, ["`clients` (40)"]),
        ("fisher_merge", WIDE | {"width": 512, "clients": 20, "train_size": 900}, ["`hidden.0`"]),
        ("gaussian_head", HEAD | {"gaussian_head.random_features": 16_384}, ["`random_features`"]),
        ("average", {"dataset": "cifar10", "train_size": 50_000, "image_size": 224}, ["50,040"]),
        (
            "central",
            {"image_size": 512, "stem": "cifar", "width": 64, "batch_size": 60},
            ["`batch_size`"],
        ),
        ("dense", {"norm": "batch", "dense.epochs": 10**5}, ["`dense.epochs`"]),
        (
            "average",
            {"dataset": "cifar100", "clients": 400, "train_size": 50_000, "test_size": 10_000},
            ["400 clients' logits"],
        ),
    ],
)
def test_what_cannot_fit_is_refused_with_its_cause(method, settings, words):
    said = plan_says(study([method], **settings), fails=True)
    assert "this machine has 8.0 GB" in said and all(word in said for word in words), said


def test_finished_jobs_and_a_plan_for_a_cluster_are_not_held_to_this_machine():
    config = study(["regmean"], model="mlp", image_size=112)
    assert "add --profile" in plan_says(config, fails=True)
    profile = "--profile", ROOT / "profiles/slurm"
    plan_says(config, *profile)
    assert "`max_memory_gb`" in plan_says(study(["regmean"], **WIDE), *profile, fails=True)
    pretend_to_run(planned(saved(Path("mine.yaml"), config)).pending())
    plan_says(config)


def test_a_users_images_are_counted_and_not_guessed():
    write_digits(Path("images"), [0, 1, 2], 20)
    top, sizes = {"datasets": {"own": {"path": "images"}}}, {"train_size": None, "test_size": None}
    config = study(["average"], top, dataset="own", image_size=512, **sizes)
    plan_says(config)
    dataset = planned(Path("mine.yaml")).jobs()[0]
    assert estimate(dataset, "cpu").disk_bytes == 60 * 3 * 512**2


def test_fedfisher_without_images_does_not_take_the_results_that_had_them():
    def name(**settings):
        plan = Plan(parse_config(study(["fedfisher"], **settings)))
        (job, _) = (job for job in plan.jobs() if job.rule == "compute_upload")
        own = {k: v for k, v in job.settings.items() if k != "client"}
        del own["fedfisher.holdout_images"]
        return job.name.partition("/")[0], run_name(RunSettings(own))

    (today, unstated), (paper, _) = name(), name(**{"fedfisher.holdout_images": 100})
    assert today != unstated == paper


def test_clients_that_share_a_job_share_its_memory():
    config = study(["regmean"], {"clients_per_job": 2}, model="mlp", image_size=80)
    assert "Lower `clients_per_job` to 1" in plan_says(config, fails=True)


def test_a_gpu_holds_its_own_part(monkeypatch):
    jobs = Plan(parse_config(study(["regmean"], model="mlp", image_size=112))).pending()
    monkeypatch.setattr(memory, "gpu_memory", lambda: 80 * 10**9)
    memory.Memory("cuda", None).check(jobs)
    monkeypatch.setattr(memory, "gpu_memory", lambda: 16 * 10**9)
    with pytest.raises(UserError, match="the GPU has 16"):
        memory.Memory("cuda", None).check(jobs)


def test_a_plug_ins_model_is_built_to_find_its_layers():
    def check(side):
        top = {"plugins": [str(ROOT / "examples/fedfisher_cnn.py")]}
        plan = Plan(parse_config(study(["regmean"], top, model="fedfisher_cnn", image_size=side)))
        check_own_uploads(plan.pending(), memory.Memory("cpu", None))

    check(32)
    with pytest.raises(UserError, match=r"entries square\. Lower `image_size` \(160\)"):
        check(160)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/slurm/job", "slurm/memory.max"), ("4:memory:/docker/a", "memory/memory.limit_in_bytes")],
)
def test_a_cgroup_limits_the_machine(tmp_path, monkeypatch, line, file):
    monkeypatch.setattr(memory.psutil, "swap_memory", lambda: SimpleNamespace(total=0))
    texts = {"proc/self/cgroup": f"3:cpu:/\n{line}\n", f"sys/fs/cgroup/{file}": "1000\n"}
    for name, text in (texts | {"sys/fs/cgroup/slurm/job/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.host_memory(tmp_path) == 1000 < memory.host_memory(tmp_path / "bare")


@pytest.mark.parametrize(
    ("methods", "settings", "message"),
    [
        (["average"], {"seed": [*range(15_000)], "clients": 100}, "200,000 jobs"),
        (["nn"], {"lr": [i / 100 for i in range(1, 41)], "clients": 5001}, "200,000 jobs"),
        (
            ["average", "nn", "fens", "fedavg", "fedadam", "central", "fedov", "fafi", *MERGES],
            {"seed": [*range(19_000)]},
            "209,000 runs",
        ),
    ],
)
def test_too_large_a_plan_is_refused_before_any_job_is_planned(
    monkeypatch, methods, settings, message
):
    monkeypatch.delattr(Planner, "add")
    with pytest.raises(UserError, match=message):
        Plan(parse_config(study(methods, dataset="mnist", train_size=60_000, **settings)))


def as_a_reader(function):
    """In a process that may not write to root's files, or else to those that are read-only."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            answer = pickle.load(pipe)
        os.waitpid(child, 0)
        return answer
    try:
        if os.getuid() == 0:
            os.setuid(65534)
        answer = function()
    except BaseException as error:
        answer = repr(error)
    os.write(writing, pickle.dumps(answer))
    os._exit(0)


def test_plan_and_status_read_a_folder_that_they_cannot_write_to(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        monkeypatch.setenv("XDG_CACHE_HOME", folder)
        write_digits(Path("images"), [0, 1], 30)
        top = {"datasets": {"own": {"path": "images"}}}
        config = study(["average"], top, dataset="own", train_size=None, test_size=None)
        jobs = planned(saved(Path("mine.yaml"), config)).jobs()
        pretend_to_run(jobs[:2])
        jobs[2].folder.note_attempt({"slurm_job": None, "log": "a.log", "error": "It broke."})
        jobs[2].folder.lock.touch()

        def said():
            return [command(name, "--configfile", "mine.yaml") for name in ("plan", "status")]

        expected = said()
        for entry in Path("results/store/digests").iterdir():
            entry.unlink()
        for path in (Path(), *Path().rglob("*")):
            path.chmod(0o555 if path.is_dir() else 0o444)
        assert as_a_reader(said) == expected and "It broke." in expected[1]
