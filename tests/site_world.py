"""Three small sites of digits with awkward names, and the commands that they run."""

from backbones import write_resnet
from digit_files import write_digits
from typer.testing import CliRunner

from oneshot_fl import api
from oneshot_fl.cli import app

NAMES = ["007", "<script>", "=1+1", "NA", "café"]
SITES = {"a": ([0, 1, 2], 8), "b": ([2, 3], 5), "Zoë's c": ([4], 3)}


def command(*words, fails=False):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert bool(done.exit_code) == fails, done.output
    return done.output


def write_world(folder):
    write_resnet(folder / "backbone.safetensors")
    write_digits(folder / "new", range(5), 4, start=100, names=NAMES)
    for index, (site, (digits, count)) in enumerate(SITES.items()):
        for target in (site, "together"):
            write_digits(folder / target, digits, count, start=20 * index, names=NAMES)
        contribute(folder, folder / site, folder / f"{site}.st")
    api.combine(uploads(folder), folder / "model.st")
    return folder


def contribute(world, data, out, **options):
    usual = {"image_size": 32, "backbone": world / "backbone.safetensors"}
    usual |= {} if "epsilon" in options else {"exact": True, "min_class_size": 1}
    return api.contribute(data, out, **usual | options)


def uploads(folder):
    return [folder / f"{site}.st" for site in SITES]
