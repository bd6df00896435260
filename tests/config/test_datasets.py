from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.data.prepare import prepare


def test_what_the_config_assumes_is_what_the_readers_find():
    _, info = prepare("digits", path=None, format=None, train_size=10, test_size=1, image_size=16)
    assert info["available"] == {"train": BUILT_IN["digits"].train, "test": BUILT_IN["digits"].test}
