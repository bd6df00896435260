"""`oneshot-fl contribute`, `combine`, `predict`, `evaluate` and `export`."""

import shlex
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from oneshot_fl.cli import reading
from oneshot_fl.errors import UserError

Device = Annotated[str, Option(help="auto, cpu or cuda.")]
_STATISTICS, _MODEL = "For statistics; the same at every site", "For a model"
_PRIVACY = "Privacy"
Model = Annotated[Path, Argument(help="A file from `combine`, or a run's result folder.")]
BackboneCopy = Annotated[str | None, Option(help="A copy of a head's backbone.")]
Plugins = Annotated[list[str] | None, Option(help="The plug-in that defines the model.")]
Force = Annotated[bool, Option("--force", help="Replace a file that cannot be made again.")]


def contribute(
    data: Annotated[
        Path, Argument(help="Folders of images, a label file, a table or an .npz file.")
    ],
    out: Annotated[Path, Option(help="The file to send, such as site.safetensors.")],
    kind: Annotated[
        str, Option(help="statistics for a head, or model for an ensemble.")
    ] = "statistics",
    backbone: Annotated[
        str | None,
        Option(
            help="A Hub id, or a copy on disk. FILE#teacher picks one of two networks. Unset: "
            "timm/resnet18.a1_in1k, or for texts sentence-transformers/all-MiniLM-L6-v2."
        ),
    ] = None,
    model: Annotated[str | None, Option(help="The ResNet that a weights file fits.")] = None,
    image_size: Annotated[
        int | None, Option(help="128 for a ResNet, or a Hub model's own.")
    ] = None,
    max_tokens: Annotated[int | None, Option(help="Where a text is cut off. Unset: 128.")] = None,
    depths: Annotated[
        int, Option(help="Depths that give features.", rich_help_panel=_STATISTICS)
    ] = 1,
    quadrants: Annotated[
        bool, Option(help="Pool the earlier depths by quarter.", rich_help_panel=_STATISTICS)
    ] = False,
    flips: Annotated[
        bool, Option(help="Average with the mirror image.", rich_help_panel=_STATISTICS)
    ] = False,
    random_features: Annotated[
        int, Option(help="Random ReLU features to add.", rich_help_panel=_STATISTICS)
    ] = 0,
    epochs: Annotated[int, Option(help="Passes over the images.", rich_help_panel=_MODEL)] = 10,
    lr: Annotated[float, Option(help="The starting rate.", rich_help_panel=_MODEL)] = 0.0025,
    exact: Annotated[
        bool,
        Option("--exact", help="Add no noise. Give this or --epsilon.", rich_help_panel=_PRIVACY),
    ] = False,
    min_class_size: Annotated[
        int | None,
        Option(
            help="With --exact, leave out classes and categories of fewer samples. Unset: 5.",
            rich_help_panel=_PRIVACY,
        ),
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(help="Add noise for differential privacy with this ε.", rich_help_panel=_PRIVACY),
    ] = None,
    delta: Annotated[
        float | None, Option(help="Its δ. Unset: 1e-5.", rich_help_panel=_PRIVACY)
    ] = None,
    classes: Annotated[
        Path | None,
        Option(help="A file of the agreed classes, one on each line.", rich_help_panel=_PRIVACY),
    ] = None,
    ranges: Annotated[
        Path | None,
        Option(
            help="A YAML file of each column's agreed limits or categories.",
            rich_help_panel=_PRIVACY,
        ),
    ] = None,
    ignore: reading.Ignore = None,
    numeric: reading.Numeric = None,
    categorical: reading.Categorical = None,
    device: Device = "auto",
    label: reading.Label = None,
    text: reading.Text = None,
    missing: reading.Missing = None,
    decimal: reading.Decimal = None,
    format: reading.Format = None,
    levels: reading.Levels = None,
    label_files: reading.LabelFiles = None,
    columns: reading.Columns = None,
    splits: reading.Splits = None,
    encoding: reading.Encoding = None,
    pixel_range: reading.PixelRange = None,
    exact_labels: reading.ExactLabels = None,
    force: Force = False,
) -> None:
    """Make one site's upload, and say what it holds and reveals."""
    options = dict(locals())
    from oneshot_fl import api
    from oneshot_fl.sites.disclosure import USUAL_EPSILON, UndecidedError, disclosure

    try:
        print(disclosure(api.contribute(**reading.parsed(options))))
    except UndecidedError as error:
        private = {"kind": "statistics", "min_class_size": None, "epsilon": USUAL_EPSILON}
        private["classes"] = str(classes or "classes.txt")
        private["ranges"] = str(ranges or "ranges.yaml") if error.noun == "row" else None
        commands = (
            _as_typed(options | {"exact": True, "ranges": None}),
            _as_typed(options | private),
        )
        raise UserError(error.choice(*commands)) from None


def _as_typed(options: dict[str, Any]) -> str:
    """The `contribute` command with these options, to paste into a shell."""
    words, usual = ["oneshot-fl", "contribute", str(options["data"])], signature(contribute)
    for key, value in options.items():
        if key != "data" and value != usual.parameters[key].default:
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)


def combine(
    files: Annotated[list[Path], Argument(help="One contribution from each site.")],
    out: Annotated[Path, Option(help="The model to write, such as model.safetensors.")],
    method: Annotated[
        str | None,
        Option(
            help="gaussian_head (the default) or ridge_head; for models, weighted_average "
            "(the default), size_weighted or average."
        ),
    ] = None,
    shrinkage: Annotated[
        float | None,
        Option(help="A head's regularization, between 0 and 1. Unset: chosen from the files."),
    ] = None,
    temperature: Annotated[
        float | None,
        Option(help="What the scores are divided by. Unset: chosen from the files."),
    ] = None,
    exact_labels: reading.ExactLabels = None,
    force: Force = False,
) -> None:
    """Make one model from the sites' files. Classes are matched by name."""
    from oneshot_fl import api
    from oneshot_fl.data.names import spelt_out
    from oneshot_fl.sites.disclosure import counted, tuning

    model = api.combine(
        files,
        out,
        method=method,
        shrinkage=shrinkage,
        temperature=temperature,
        exact_labels=bool(exact_labels),
        force=force,
    )
    samples = f"{'about ' * model.is_noisy}{model.counts.sum():,} {model.noun}s"
    print(f"Wrote {out}: {model.method}, from {len(files)} files and {samples}.")
    print(f"Wrote {model.record}, the record of the sites. Keep it at the server.")
    print(f"Classes: {counted(dict(zip(model.classes, model.counts.sum(axis=0), strict=True)))}")
    print(tuning(model.shrinkage, model.temperature), *model.notes, sep="\n")
    for names in model.lookalikes():
        print(
            f"Kept apart: {', '.join(map(spelt_out, names))}. If they are one class, rename them."
        )


def predict(
    model: Model,
    paths: Annotated[list[Path], Argument(help="Images or folders of them; or tables.")],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    backbone: BackboneCopy = None,
    plugin: Plugins = None,
    device: Device = "auto",
    label: reading.Label = None,
    text: reading.Text = None,
    missing: reading.Missing = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    pixel_range: reading.PixelRange = None,
    exact_labels: reading.ExactLabels = None,
    force: Force = False,
) -> None:
    """Label images, rows or texts. Where they have labels, also give the accuracy."""
    options = dict(locals())
    from oneshot_fl import api
    from oneshot_fl.config.reading import ReadOptions
    from oneshot_fl.sites.predict import describe_accuracy
    from oneshot_fl.sites.receipts import check_outputs

    check_outputs("predict", out, force=force)  # before a backbone is fetched
    api.load_plugins(plugin or [])
    loaded = api.load_model(model, backbone=backbone, device=device)
    flags = {key: value for key, value in options.items() if key in ReadOptions.model_fields}
    labels = api.predict(loaded, paths, out, force=force, **reading.parsed(flags))
    print(f"Wrote {out}: {len(labels):,} {loaded.noun}s.\n{describe_accuracy(labels, loaded.noun)}")


def evaluate(
    model: Model,
    data: Annotated[
        list[Path], Argument(help="Labelled data that the model has not seen, by site.")
    ],
    out: Annotated[Path, Option(help="The name of the CSV file and of the page.")] = Path(
        "evaluation"
    ),
    against: Annotated[
        list[Path] | None,
        Option(help="A site's own file, or another model, to compare with. It can be repeated."),
    ] = None,
    backbone: BackboneCopy = None,
    plugin: Plugins = None,
    device: Device = "auto",
    label: reading.Label = None,
    text: reading.Text = None,
    missing: reading.Missing = None,
    decimal: reading.Decimal = None,
    format: reading.Format = None,
    levels: reading.Levels = None,
    label_files: reading.LabelFiles = None,
    columns: reading.Columns = None,
    splits: reading.Splits = None,
    encoding: reading.Encoding = None,
    pixel_range: reading.PixelRange = None,
    exact_labels: reading.ExactLabels = None,
    force: Force = False,
) -> None:
    """Score a model by site and overall: accuracy, recall, AUC, calibration and confusion."""
    options = {key: value for key, value in locals().items() if key != "plugin"}
    from oneshot_fl import api
    from oneshot_fl.sites.evaluate import output_files
    from oneshot_fl.sites.evaluation_page import summary

    api.load_plugins(plugin or [])
    table = api.evaluate(**reading.parsed(options | {"against": against or []}))
    print(*summary(table), "Wrote {} and {}.".format(*output_files(out)), sep="\n")


def export(
    model: Model,
    out: Annotated[Path, Option(help="The file to write, such as model.onnx.")],
    backbone: BackboneCopy = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Write a model of images or of a table as one ONNX file, which runs without torch."""
    from oneshot_fl import api

    api.load_plugins(plugin or [])
    loaded = api.export(model, out, backbone=backbone, force=force)
    takes = f"`images`, as uint8 RGB of shape (N, {loaded.image_size}, {loaded.image_size}, 3)"
    if loaded.vectors:
        takes = "`numbers` and `categories`, with the columns that its metadata lists"
    print(f"Wrote {out}. It takes {takes}, and gives `labels` and `probabilities`.")
