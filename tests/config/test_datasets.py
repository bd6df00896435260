from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.data import catalog
from oneshot_fl.data.prepare import prepare


def test_what_the_config_assumes_is_what_the_readers_find():
    assert {name: facts.classes for name, facts in BUILT_IN.items()} == {
        name: entry.class_count for name, entry in catalog.BUILT_IN.items()
    }
    _, info = prepare("digits", path=None, format=None, train_size=10, test_size=1, image_size=16)
    assert info["available"] == {"train": BUILT_IN["digits"].train, "test": BUILT_IN["digits"].test}
