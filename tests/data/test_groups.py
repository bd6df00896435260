"""Each test image keeps its `group`, or else its client, through subsets and a drawn split."""

import numpy as np
import pytest
from PIL import Image

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.prepare import prepare

SITES, NUMBERS = np.array(["west", "east", "south"]), np.arange(60)


@pytest.mark.parametrize("layout", ["levels", "client", "group", "npz"])
def test_groups_follow_their_images(tmp_path, layout):
    """An image's brightness is its number, which gives its site."""
    pixels = np.broadcast_to(NUMBERS[:, None, None], (60, 16, 16)).astype(np.uint8)
    path, reading = tmp_path / "all", ReadOptions.pick({})
    rows = ["path,label,client" + ",group,split" * (layout == "group")]
    for n in NUMBERS:
        (file := path / SITES[n % 3] / f"c{n % 2}" / f"{n}.png").parent.mkdir(0o777, True, True)
        Image.fromarray(pixels[n]).save(file)
        own = f"one,{SITES[n % 3]},{'test' if n < 20 else 'train'}"
        rows.append(f"{file},c{n % 2},{own if layout == 'group' else SITES[n % 3]}")
    if layout == "levels":
        reading = ReadOptions.pick({"levels": ["client", "class"]})
    elif layout == "npz":
        path = tmp_path / "all.npz"
        np.savez(path, images=pixels, labels=NUMBERS % 2, clients=SITES[NUMBERS % 3])
    else:
        (path := tmp_path / "all.csv").write_text("\n".join(rows))
    sizes = {"train_size": None, "test_size": 9, "image_size": 16}
    arrays, info = prepare("mine", path=path, format=None, reading=reading, **sizes)
    expected = SITES[arrays["test_images"][:, 0, 0, 0] % 3].tolist()
    assert [info["groups"][group] for group in info["test_groups"]] == expected
    assert info["groups"] == sorted(set(expected))
