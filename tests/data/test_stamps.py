import numpy as np
from federations import make_federation

from oneshot_fl.data.stamps import shape


def test_every_class_has_its_own_shape_which_a_flip_keeps():
    shapes = [shape(label) for label in range(1000)]
    assert len({mask.tobytes() for mask in shapes}) == 1000
    assert all(m.shape == (10, 10) and m.any() and (m == m[:, ::-1]).all() for m in shapes)


def test_only_the_first_clients_images_get_their_labels_shape(tmp_path):
    clean, biased = (make_federation(tmp_path, spurious_clients=count) for count in (0, 1))
    assert biased.test_set().pixels.equal(clean.test_set().pixels)
    assert biased.training_set(1).pixels.equal(clean.training_set(1).pixels)
    assert biased.holdout().pixels[:2].equal(biased.holdout(0).pixels)
    stamped, colours, corners = biased.training_set(0), set(), set()
    for before, after, label in zip(
        clean.training_set(0).pixels, stamped.pixels, stamped.labels, strict=True
    ):
        changed = (before != after).any(-1).numpy()
        where, expected = np.argwhere(changed), np.argwhere(shape(int(label)))
        np.testing.assert_array_equal(where - where[0], expected - expected[0])
        (colour,) = {tuple(pixel) for pixel in after[changed].tolist()}
        colours.add(colour)
        corners.add(tuple(where[0]))
    assert len(colours) == len(corners) == 9
