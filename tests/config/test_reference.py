import json
import re
import runpy

import jsonschema
import pytest
import yaml
from checkout import ROOT

from oneshot_fl.cli.schema import schema
from oneshot_fl.config.identity import first_defaults
from oneshot_fl.config.keys import BUILT_IN_DEFAULTS
from oneshot_fl.config.load import load_config
from oneshot_fl.plan.studies import expand_studies


def test_the_generated_files_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["FILES"].items():
        assert (ROOT / path).read_text() == text(), "run `make reference`"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_links_of_a_page_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.fixture(scope="module")
def validator():
    published = json.loads(schema())
    jsonschema.Draft202012Validator.check_schema(published)
    return jsonschema.Draft202012Validator(published)


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda p: p.name)
def test_every_shipped_config_is_valid(path, validator):
    validator.validate(yaml.safe_load(path.read_text()))
    assert expand_studies(load_config([ROOT / "config/config.yaml", path]))


@pytest.mark.parametrize("config", [{"override": {"epocs": 1}}, {"defaults": {"alpha": 0}}])
def test_the_schema_lets_no_mistake_through(config, validator):
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(config)


def test_every_default_is_listed_as_first_shipped():
    """Otherwise a later change of it would reuse the names of what was made before."""
    assert first_defaults().keys() == BUILT_IN_DEFAULTS.keys(), (
        "run `make reference` for a new setting"
    )
