import pytest
from backbones import write_transformer
from site_world import NAMES, write_world


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return write_world(tmp_path_factory.mktemp("sites"))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A backbone of 16 features, which take no time to noise, and the agreed classes."""
    folder = tmp_path_factory.mktemp("private")
    write_transformer(folder / "vit")
    (folder / "classes.txt").write_text("\n".join(NAMES), encoding="utf-8")
    return {"backbone": folder / "vit", "classes": folder / "classes.txt"}
