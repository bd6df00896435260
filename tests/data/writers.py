"""Small datasets in the official formats. Each writer returns the arrays that it stored."""

import gzip
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from oneshot_fl.data.detect import open_dataset
from oneshot_fl.data.prepare import prepare

MNIST_START = [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
FASHION_START = [9, 0, 0, 3, 0, 2, 7, 2, 5, 5]
ERROR_PAGE = b"\n<!DOCTYPE html>\n<html><body>403 Forbidden</body></html>"


def prepared(name, path, *, format=None, train_size=None, test_size=None, image_size=32):
    return prepare(
        name,
        path=path,
        format=format,
        train_size=train_size,
        test_size=test_size,
        image_size=image_size,
    )


def assert_same(arrays, expected):
    assert arrays.keys() == expected.keys()
    for key, array in arrays.items():
        assert array.dtype == (np.uint8 if key.endswith("images") else np.int64)
        np.testing.assert_array_equal(array, expected[key], err_msg=key)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def pack(folder, archive, keep=False):
    """Put `folder`, under its own name, into `archive`."""
    kind = {".zip": "zip", ".gz": "gztar", ".tar": "tar"}[archive.suffix]
    made = shutil.make_archive(str(folder), kind, folder.parent, folder.name)
    Path(made).rename(archive)
    if not keep:
        shutil.rmtree(folder)
    return archive


def cut(path, share=0.6):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])


def write_folders(root, classes=("ant", "bee", "cow"), train=3, test=2):
    arrays = {}
    for part, count in (("train", train), ("test", test)):
        labels = np.repeat(range(len(classes)), count)
        images = noise(len(labels), 32, 32, 3, seed=len(part))
        for index in reversed(range(len(labels))):
            save_image(root / part / classes[labels[index]] / f"{index:03}.png", images[index])
        arrays |= {f"{part}_images": images, f"{part}_labels": labels}
    return arrays


def write_idx(root, start=MNIST_START, compress=True, values=range(10)):
    root.mkdir(parents=True, exist_ok=True)
    arrays = {}
    for part, prefix, labels in (("train", "train", [*start, *values]), ("test", "t10k", values)):
        labels = np.array(labels, np.uint8)
        images = noise(len(labels), 32, 32, seed=int(labels[0]) + len(part))
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = header + array.tobytes()
            file = root / f"{prefix}-{kind}-ubyte{'.gz' if compress else ''}"
            file.write_bytes(gzip.compress(content) if compress else content)
        arrays |= {f"{part}_images": np.stack([images] * 3, -1), f"{part}_labels": labels}
    return arrays


class _Python2Pickler(pickle._Pickler):
    """Writes all strings as Python 2's `str`, as in the official files."""

    def _save_string(self, text):
        content = text.encode() if isinstance(text, str) else text
        self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)

    dispatch = pickle._Pickler.dispatch | {str: _save_string, bytes: _save_string}


def _write_pickle(path, value, protocol):
    if protocol == "python2":
        with path.open("wb") as stream:
            _Python2Pickler(stream, 2).dump(value)
        path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    else:
        path.write_bytes(pickle.dumps(value, protocol))


def write_cifar(root, classes=10, binary=False, protocol="python2"):
    root.mkdir(parents=True)
    fine = "fine_" if classes == 100 else ""
    names = [f"thing_{label}" for label in range(classes)]
    train = ["train"] if fine else [f"data_batch_{number}" for number in range(1, 6)]
    arrays = {}
    for part, files in (("train", train), ("test", ["test" if fine else "test_batch"])):
        images = noise(len(files), classes, 32, 32, 3, seed=len(part))
        labels = [np.roll(range(classes), shift + 1) for shift in range(len(files))]
        for file, pixels, targets in zip(files, images, labels, strict=True):
            rows = np.hstack([pixels[..., channel].reshape(-1, 1024) for channel in range(3)])
            if binary:
                columns = [targets // 5, targets] if fine else [targets]
                np.column_stack([*columns, rows]).astype(np.uint8).tofile(root / f"{file}.bin")
            else:
                batch = {"data": rows, f"{fine}labels": targets.tolist()}
                batch |= {"coarse_labels": (targets // 5).tolist()} if fine else {}
                _write_pickle(root / file, batch, protocol)
        arrays |= {f"{part}_images": np.concatenate(images), f"{part}_labels": np.hstack(labels)}
    if binary:
        file = "fine_label_names.txt" if fine else "batches.meta.txt"
        (root / file).write_text("\n".join(names) + "\n\n")
    else:
        file = "meta" if fine else "batches.meta"
        _write_pickle(root / file, {f"{fine}label_names": names}, protocol)
    return arrays


def write_svhn(root):
    from scipy.io import savemat

    root.mkdir(parents=True, exist_ok=True)
    arrays = {}
    for part in ("train", "test"):
        images = noise(10, 32, 32, 3, seed=len(part))
        stored = {"X": np.stack(images, -1), "y": np.arange(1, 11, dtype=np.uint8)[:, None]}
        savemat(root / f"{part}_32x32.mat", stored, do_compression=True)
        arrays |= {f"{part}_images": images, f"{part}_labels": np.array([*range(1, 10), 0])}
    return arrays


def write_tiny_imagenet(root, classes=3):
    """Flat grey JPEGs, which survive compression. An image's shade is its label."""
    ids = [f"n{label:08}" for label in range(classes)]
    annotations = []
    for label, wnid in enumerate(ids):
        pixels = np.full((8, 8), label, np.uint8)
        save_image(root / "train" / wnid / "images" / f"{wnid}_0.JPEG", pixels)
        (root / "train" / wnid / f"{wnid}_boxes.txt").write_text("0 0 7 7")
        name = f"val_{classes - label}.JPEG"
        save_image(root / "val" / "images" / name, np.stack([pixels] * 3, -1))
        annotations.append(f"{name}\t{wnid}\t0\t0\t7\t7\n")
    save_image(root / "test" / "images" / "test_0.JPEG", noise(8, 8, 3))
    (root / "val" / "val_annotations.txt").write_text("".join(annotations))
    (root / "wnids.txt").write_text("\n".join(reversed(ids)))
    labels = np.arange(classes)
    images = np.broadcast_to(labels[:, None, None, None], (classes, 32, 32, 3))
    return {
        "train_images": images,
        "train_labels": labels,
        "test_images": images,
        "test_labels": labels,
    }


def detect_format(name, path, format):
    with open_dataset(name, path, format, open_official=False) as (_, layout):
        return layout.format
