import json

import jsonschema
import pytest
import yaml
from checkout import ROOT

from oneshot_fl.cli import reference
from oneshot_fl.config.load import load_config
from oneshot_fl.methods import DEFAULTS
from oneshot_fl.plan.studies import expand_studies


def test_the_schema_and_the_page_are_current():
    assert (ROOT / reference.SCHEMA).read_text() == reference.schema(), "run `make reference`"
    assert (ROOT / reference.PAGE).read_text() == reference.page(), "run `make reference`"


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda p: p.name)
def test_every_shipped_config_is_valid(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(reference.schema()))
    under = [ROOT / "config/beyond.yaml"] * path.stem.endswith("_beyond")
    assert expand_studies(load_config([ROOT / "config/config.yaml", *under, path]))


@pytest.mark.parametrize("config", [{"override": {"epocs": 1}}, {"defaults": {"alpha": 0}}])
def test_the_schema_lets_no_mistake_through(config):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, json.loads(reference.schema()))


def test_no_released_default_has_changed():
    """Names leave defaults out, so a changed one would make old results pass for new ones."""
    released = json.loads((ROOT / "tests/config/released_defaults.json").read_text())
    assert {key: DEFAULTS[key] for key in released} == released
