import ast
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from checkout import ROOT, tiny

from oneshot_fl.config.code import PACKAGE, source_files
from oneshot_fl.config.load import parse_config
from oneshot_fl.config.settings import SKEW_KEYS
from oneshot_fl.config.syntax import canonical, without_planning
from oneshot_fl.errors import UserError
from oneshot_fl.methods import DEFAULTS, METHODS
from oneshot_fl.plan.cluster import load_cluster
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.submissions import plan_submissions
from oneshot_fl.stages.stage import STAGES

CLUSTER = load_cluster(ROOT / "profiles/slurm/cluster.yaml")
BASE = {"model": "resnet18", "width": 64, "weights": "a/b", "weight_decay": 0.1, "epochs": 50}
OTHER_VALUES = {
    **{
        "dataset": "mnist",
        "model": "resnet50",
        "norm": "group",
        "weights": "a/resnet18_b",
        "rescale": 1,
    },
    **{"image_size": 64, "normalize": "none", "augment": "crop", "precision": "bf16"},
    **{"checkpoint": "best_local", "stem": "cifar", "alpha": 2, "clients": 4},
    **{"fusefl.stages": 2, "fusefl.adapter": "average", "fusefl.width": 8},
    **{"partition": "quantity", "softmax": "present", "fedfisher.curvature": "diagonal"},
    **{"feddf.dataset": "svhn", "feddf.images": 9, "probe.images": 9},
    **{"optimizer": "adamw", "corruption": "blur", "noisy_clients": 1, "nn.lr": 0.1},
    **{"finetune": "lora", "task_arithmetic.scale": 0.1, "dare.scale": 0.1},
    **{"gaussian_head.epsilon": 1, "ridge_head.epsilon": 1},
}


FINE_TUNING = ("finetune", "lora_rank")
HEADS = ["gaussian_head", "ridge_head"]
# What has to be set for a setting to count at all.
PRECONDITIONS = {
    "fedfisher.score_every": {"fedfisher.holdout_images": 10},
    "shards_per_client": {"partition": "shards"},
    "corruption_strength": {"corruption": "blur"},
    "lora_rank": {"finetune": "lora"},
    "momentum": {"optimizer": "sgd"},
    "noisy_clients": {"label_noise": 0.1},
    **{f"soup_{name}": {"soup_members": 2} for name in ("affinity", "diversity")},
    **{f"selector_{name}": {"checkpoint": "learned"} for name in ("first_seed", "seeds")},
    **{f"{head}.quadrants": {f"{head}.depths": 2} for head in HEADS},
    **{f"{head}.delta": {f"{head}.epsilon": 1} for head in HEADS},
}


def plan(methods=("average", "nn"), **override):
    top = {"studies": {"mine": {"methods": list(methods)}}, "results_dir": "/nowhere"}
    return Plan(parse_config(tiny(top, **BASE | override)))


def renamed(methods, key, **start):
    """The methods whose result gets another name when `key` changes."""
    start |= {"fusefl.width": 64} if key in ("weights", "rescale") else {"weights": "random"}
    start |= {"norm": "batch", "same_init": key != "same_init"} | PRECONDITIONS.get(key, {})
    if key in FINE_TUNING:
        start |= {"weights": "a/resnet18", "norm": "frozen_batch"}
    if key == "weights":  # for a head, a Hub id that names no ResNet is a transformers model
        start["weights"] = "a/resnet18"
    value = (tiny()["override"] | BASE).get(key, DEFAULTS[key])
    if key in OTHER_VALUES:
        other = OTHER_VALUES[key]
    elif isinstance(value, str):
        other = {"cosine": "constant", "constant": "cosine"}[value]
    else:
        other = {bool: not value, int: value + 1, float: value / 2 or 0.5}[type(value)]
    before, after = (
        plan(methods, **start | new).studies["mine"].rows for new in ({}, {key: other})
    )
    pairs = zip(before, after, strict=True)
    return {old.run.method for old, new in pairs if old.job.result != new.job.result}


@pytest.mark.parametrize("key", [key for key in DEFAULTS if key not in ("probe.of", "max_tokens")])
def test_a_setting_renames_exactly_the_results_that_use_it(key):
    refused = {"adi", "dense"} if key == "norm" else set()
    refused |= set(HEADS) if key == "spurious_clients" else set()
    refused |= {"central"} if key in {*SKEW_KEYS, "absent_clients"} else set()
    refused |= {"fusefl"} if key == "absent_clients" else set()
    refused |= {"task_arithmetic", "ties", "dare"} if key == "same_init" else set()
    refused |= {"adi", "dense", "fusefl", "fedavg", "fedadam"} if key in FINE_TUNING else set()
    if key.startswith("soup"):
        refused = {name for name, method in METHODS.items() if method.loss}
    if key.startswith("selector"):
        refused = {
            name for name, method in METHODS.items() if method.stage.rule == "combine_models"
        }
    methods = [name for name in METHODS if name not in {"probe", *refused}]
    found = renamed(methods, key)
    assert found == {name for name in methods if METHODS[name].uses(key)}
    assert found or key == "threads" or key.startswith("probe.")
    probed_models = {"isolated": "isolated", "fused": "fusefl"}
    for probed, method in (
        probed_models.items() if not key.startswith(("selector", "absent", *FINE_TUNING)) else ()
    ):
        follows = (method in found and "calibrat" not in key) or key.startswith("probe.")
        assert bool(renamed(["probe"], key, **{"probe.of": probed})) == follows


def test_the_students_share_their_clients_and_fusions_share_what_they_can():
    students = ["average", "fedavg_oneshot", "feddf", "dafl", "adi", "dense", "coboosting"]
    varied = {"fusefl.adapter": ["conv1x1", "average"], "fusefl.calibrate": [False, True]}
    jobs = plan([*students, "fusefl"], weights="random", norm="batch", **varied).jobs()
    rules = Counter(job.rule for job in jobs)
    assert (rules["train_client"], rules["combine_models"]) == (2, 6)
    # Four stages, of which the first has no adapter. Calibration comes after them all.
    assert (rules["train_stage"], rules["fuse_stage"]) == (2 * (1 + 2 * 3), 1 + 2 * 3)
    assert (rules["summarize_features"], rules["finish_fusion"]) == (2 * 2, 4)


def test_released_names_stay_as_they_are():
    """Otherwise an upgrade would retrain everything, even with `keep_old_results`."""
    assert [job.name.split("/")[0] for job in plan().jobs()[:7]] == [
        "digits-e3c52cf802aa",
        "digits-m2-a1-s90-fafcf860b5e7",
        "resnet18-b-ceae46dad26d",
        "digits-resnet18-b-m2-a1-s90-2a572bf65d4d",
        "digits-resnet18-b-m2-a1-s90-2a572bf65d4d",
        "digits-resnet18-b-m2-a1-s90-2a572bf65d4d",
        "average-digits-resnet18-b-m2-a1-s90-b2c266d53938",
    ]


def test_a_clients_code_covers_training_and_not_figures_or_methods():
    files = {str(path.relative_to(PACKAGE)) for path in source_files("oneshot_fl.stages.client")}
    assert {
        "training/optimizers.py",
        "models/layers.py",
        "data/augment.py",
        "data/seeds.py",
    } <= files
    assert not any(name.startswith(("report", "analysis", "methods", "plan")) for name in files)


def test_a_file_that_an_edit_imports_by_a_relative_name_counts_as_code(tmp_path):
    training = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name) / "training"
    (training / "mine.py").write_text("SCALE = 2\n")
    with (training / "optimizers.py").open("a") as file:
        file.write("from .mine import SCALE\n")
    code = "from oneshot_fl.config.code import *; print(source_files('oneshot_fl.stages.client'))"
    files = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert str(training / "mine.py") in files


def test_a_kernels_c_counts_as_code_and_its_comments_do_not(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name)
    code = "from oneshot_fl.config.code import *; print(edits('oneshot_fl.stages.client'))"

    def edits_after(addition, name="group_norm.c"):
        file = copy / "models/kernels" / name
        file.write_text(file.read_text() + addition)
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    first = edits_after("")
    assert edits_after("  /* a\nnote */ // another\n") == first
    second = edits_after("int edited;")
    assert len({first, second, edits_after("int edited;", "linked_products.c")}) == 3


STAGE = """
RATE = 0.4

def _cost(job):
    return job.epochs + 1

@register_stage("clients", cost=_cost)
def train(job):
    'Trains.'
    if job.loss > 9:
        raise UserError("Training diverged")
    return RATE * job.lr
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("RATE = 0.4", "# why\n\nRATE = (\n    0.40\n)", False),
        ("Trains.", "Other words.", False),
        ("Training diverged", "It diverged", False),
        ("epochs + 1", "epochs + 2", False),
        ("0.4", "0.5", True),
        ("> 9", "> 8", True),
    ],
)
def test_formatting_docstrings_messages_and_costs_are_no_edit(old, new, counts):
    before, after = (without_planning(ast.parse(s)) for s in (STAGE, STAGE.replace(old, new)))
    assert (canonical(before) != canonical(after)) == counts


@pytest.mark.parametrize(
    ("file", "method", "settings", "covered"),
    [
        ("stages/cost.py", "fusefl", {}, False),
        ("methods/shared/costs.py", "dense", {}, False),
        ("methods/dense/images.py", "dense", {}, True),
        ("methods/dense/images.py", "coboosting", {}, False),
        ("data/stamps.py", "average", {}, False),
        ("data/stamps.py", "average", {"spurious_clients": 1}, True),
        ("training/soup.py", "average", {}, False),
        ("training/soup.py", "average", {"soup_members": 2}, True),
        ("data/partition.py", "average", {}, True),
        ("training/optimizers.py", "gaussian_head", {}, False),
        ("methods/ridge_head.py", "gaussian_head", {}, False),
        ("models/generator.py", "adi", {}, False),
        ("models/generator.py", "dense", {}, True),
        ("methods/probe/__init__.py", "fusefl", {}, False),
        ("methods/fusefl/calibration.py", "probe", {"probe.of": "fused"}, False),
    ],
)
def test_code_counts_only_for_the_runs_that_use_it(file, method, settings, covered):
    jobs = plan([method], weights="random", norm="batch", **settings).jobs()
    assert any(PACKAGE / file in source_files(*job.code.modules) for job in jobs) == covered


def client_step(cluster=CLUSTER, **override):
    steps = plan_submissions(plan(**override), cluster, "cuda", Path("scratch"))
    return next(iter(steps["train_client"].values()))


def test_time_and_memory_follow_the_jobs_size_and_stop_at_the_clusters_limits():
    paper = {
        "dataset": "cifar10",
        "train_size": None,
        "test_size": None,
        "clients": 20,
        "epochs": 500,
    }
    steps = [client_step(), client_step(**paper), client_step(**paper, model="resnet50")]
    for key in ("runtime", "mem_mb"):
        sizes = [step.resources("job", 1, CLUSTER)[key] for step in steps]
        assert sizes == sorted(set(sizes))
    assert steps[1].seconds * 20 / 3600 == pytest.approx(2.5, rel=0.05)  # the report's hours
    assert steps[2].seconds * 20 / 3600 == pytest.approx(4, rel=0.05)
    last = steps[2].resources("job", 20, CLUSTER)
    assert (last["runtime"], last["mem_mb"]) == (24 * 60, 120_000)


def test_bf16_with_only_v100s_is_refused():
    with pytest.raises(UserError, match="no GPU under `heavy`"):
        client_step(CLUSTER.model_copy(update={"heavy": ["v100"]}), precision="bf16")


def test_a_misspelt_gpu_is_refused(tmp_path):
    (tmp_path / "cluster.yaml").write_text("{gpus: {a100: 8}, heavy: [a10], light: [a100]}")
    with pytest.raises(UserError, match="Did you mean `a100`"):
        load_cluster(tmp_path / "cluster.yaml")


def test_planning_and_jobs_that_train_nothing_do_not_import_torch(tmp_path):
    code = f"""
import sys
import oneshot_fl.api, oneshot_fl.plan.invocation, oneshot_fl.report.page, oneshot_fl.sites.combine
from oneshot_fl.config.load import parse_config
from oneshot_fl.plan.plan import Plan
from oneshot_fl.stages.runner import load

plan = Plan(parse_config({tiny({"results_dir": str(tmp_path)})!r}))
for job in plan.jobs():
    if not job.gpu_load:
        load(job.to_plain())
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def texts_outside(*folders):
    """Each string in the package's code and docstrings, with its file."""
    for path in PACKAGE.rglob("*.py"):
        if not (file := path.relative_to(PACKAGE).as_posix()).startswith(folders):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            strings = (n.value for n in nodes if isinstance(n, ast.Constant))
            yield from ((file, text) for text in strings if isinstance(text, str))


def test_only_methods_and_papers_name_a_method():
    name = re.compile(rf"(^|`)({'|'.join(METHODS)})(\.\w+)?($|`)")
    assert [pair for pair in texts_outside("methods/", "papers/") if name.search(pair[1])] == []
    assert any(name.search(text) for _, text in texts_outside("papers/"))


def test_no_file_spells_a_stages_rule():
    """A stage is named by its function, or where it is declared. `report` is also a plain word."""
    spelt = [pair for pair in texts_outside() if pair[1] in STAGES.keys() - {"report"}]
    assert [(file, rule) for file, rule in spelt if not STAGES[rule].files] == []
    assert {file for file, _ in spelt} <= {"stages/reports.py"}


def test_the_workflow_has_a_rule_for_each_stage_with_its_folder():
    text = "".join(path.read_text() for path in ROOT.glob("workflow/rules/*.smk"))
    rules = re.findall(r"as (\w+) with:\n( +localrule)?(?:(?!use rule).)*?done\(.(\w+)", text, re.S)
    expected = {rule: (one.local, one.folder) for rule, one in STAGES.items() if not one.files}
    assert {rule: (bool(local), folder) for rule, local, folder in rules} == expected
    drawing = re.findall(r"use rule summary as (\w+) with:\n +localrule", text)
    assert set(drawing) == STAGES.keys() - expected.keys()
