"""Corruptions, wrong labels and absent clients, by hand."""

import numpy as np
import pytest

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import SplitSettings
from oneshot_fl.data.partition import uploading
from oneshot_fl.data.skew import KINDS, Domain, dealt, domains_of, noisy_labels

DRAW = np.random.default_rng(0)


def grey(rows):
    return np.repeat(np.array(rows, np.uint8)[..., None], 3, axis=2)


@pytest.mark.parametrize(
    ("kind", "strength", "expected"),
    [
        ("contrast", 0.5, [[45, 100], [122, 133]]),
        ("brightness", 0.5, [[115, 170], [192, 203]]),
        ("rotation", 1, [[100, 160], [0, 140]]),
    ],
)
def test_a_corruption_gives_the_pixels_worked_out_by_hand(kind, strength, expected):
    found = Domain(kind, strength).corrupted(grey([[0, 100], [140, 160]]), DRAW)
    np.testing.assert_array_equal(found, grey(expected))


def test_noise_and_blur_have_their_deviations():
    noisy = Domain("noise", 0.25).corrupted(grey(np.full((200, 200), 128)), DRAW)
    assert (noisy.mean(), noisy.std()) == pytest.approx((128, 25.5), abs=0.4)
    assert (noisy == noisy[..., :1]).all()
    line, offsets = np.zeros((40, 40)), np.arange(40) - 20
    line[20] = 255
    bell = 255 * np.exp(-(offsets**2) / 8) / np.sqrt(8 * np.pi)  # of deviation 2
    np.testing.assert_allclose(
        Domain("blur", 0.5).corrupted(grey(line), DRAW)[:, 7, 1], bell, 0, 0.6
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_clean_domain_changes_nothing(kind):
    image = DRAW.integers(0, 256, (16, 16, 3), np.uint8)
    np.testing.assert_array_equal(Domain(kind, 0).corrupted(image, DRAW), image)


def test_domains_are_distinct_and_dealt_evenly():
    def names(*arguments):
        return [domain.name for domain in domains_of(*arguments, seed=1)]

    assert names("blur", 0.8, 20) == ["clean", "blur 0.2", "blur 0.4", "blur 0.6", "blur 0.8"]
    assert (names("blur", 0.8, 2), names("blur", 0.8, 1)) == (["clean", "blur 0.8"], ["blur 0.8"])
    assert names("mixed", 1, 7) == [f"{kind} 1" for kind in KINDS]
    assert len(set(names("mixed", 1, 3))) == 3
    assert np.bincount(dealt(12, 5, 1, "clients")).tolist() == [3, 3, 2, 2, 2]
    assert dealt(12, 5, 1, "clients").tolist() != dealt(12, 5, 2, "clients").tolist()


def test_each_noisy_client_has_exactly_its_share_of_wrong_labels():
    owners = DRAW.permutation(np.repeat(range(4), [1000, 2000, 3000, 4000]))
    labels = DRAW.integers(0, 5, len(owners))

    def shifts(**settings):
        return (noisy_labels(labels, owners, 5, SplitSettings(clients=4, **settings)) - labels) % 5

    everyone, two = shifts(label_noise=0.3), shifts(label_noise=0.1, noisy_clients=2)
    assert np.bincount(owners, everyone > 0).tolist() == [300, 600, 900, 1200]
    np.testing.assert_allclose(np.bincount(everyone)[1:], 750, rtol=0.12)
    assert sorted(np.bincount(owners, two > 0) / np.bincount(owners)) == [0, 0, 0.1, 0.1]
    np.testing.assert_array_equal(two[two > 0], everyone[two > 0])
    assert not np.array_equal(everyone, shifts(label_noise=0.3, seed=1))


def test_the_absent_stay_absent_and_follow_the_seed():
    def present(absent, seed=1):
        return set(uploading(RunSettings(clients=10, absent_clients=absent, seed=seed)))

    assert [len(present(absent)) for absent in (0, 3, 9)] == [10, 7, 1]
    assert present(9) < present(3) != present(3, seed=2)
