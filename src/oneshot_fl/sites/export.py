"""A model as one ONNX file, which runs without torch and without this package."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor

from oneshot_fl.data.messages import Progress
from oneshot_fl.errors import UserError
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.encoder_graph import prepend_encoder, trial_rows
from oneshot_fl.sites.loading import load_model
from oneshot_fl.sites.receipts import check_outputs, mark_outputs
from oneshot_fl.store.files import atomic_path

OPSET, IR_VERSION, PRODUCER = 18, 10, "oneshot-fl"
MAX_BYTES = 2 * 10**9  # a protobuf holds no more
_TOLERANCE = 0.01


def export(
    model: Path | str, out: Path | str, *, backbone: str | None = None, force: bool = False
) -> Classifier:
    """Write a model of images or of a table as one ONNX file, and return the model.

    The file takes `images`, uint8 of shape (N, side, side, 3), or a table's `numbers` and
    `categories`. It gives `labels` and `probabilities`. Its metadata has the `classes`, and the
    `pixel_ranges` or the columns of each input, as JSON. `backbone` is as for `load_model`. `force`
    replaces a file that `export` did not write.
    """
    out = Path(out)
    check_outputs("export", out, force=force)
    loaded = load_model(model, backbone=backbone, device="cpu")
    if loaded.noun == "text" or not loaded.graph:
        kind = "needs a tokenizer" if loaded.noun == "text" else "mixes its clients in NumPy"
        raise UserError(f"{model} {kind}, which cannot be exported. Run it with `predict`.")
    with Progress("Exporting"):
        if loaded.vectors:
            given, inputs = trial_rows(loaded.form)
            proto = _traced(loaded, inputs[:2], model)
            about = prepend_encoder(proto, loaded.form, loaded.reading)
        else:
            given = {"images": (inputs := _trial_images(5, loaded.image_size))}
            proto = _traced(loaded, inputs[:2], model)
            about = {"pixel_ranges": [limits for limits in loaded.pixel_ranges if limits]}
        content = _with_labels(proto, about | {"classes": loaded.classes}).SerializeToString()
        (exported,) = onnxruntime.InferenceSession(content).run(["probabilities"], given)
    if not (difference := np.abs(exported - loaded.probabilities(inputs)).max()) <= _TOLERANCE:
        raise UserError(
            f"In ONNX, the probabilities of {model} change by up to {difference:.2g}, so nothing "
            "was written. For a head, combine with a higher `--shrinkage`."
        )
    with atomic_path(out) as temporary:
        temporary.write_bytes(content)
    mark_outputs("export", out)
    return loaded


class _Probabilities(torch.nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        assert self.model.graph
        scores = self.model.graph(images)
        if self.model.has_logits:
            return (scores / self.model.temperature).softmax(1)
        positive = scores.relu() + 1e-9 * scores.softmax(1)
        return positive / positive.sum(1, keepdim=True)


def _trial_images(count: int, side: int) -> np.ndarray:
    """Smooth, as photos are: each is a few random colours, blended."""
    corners = 255 * torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    images = torch.nn.functional.interpolate(corners, side, mode="bilinear")
    return images.permute(0, 2, 3, 1).contiguous().byte().numpy()


def _traced(model: Classifier, inputs: np.ndarray, path: Path | str) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():  # about torch's insides
            program = torch.onnx.export(
                _Probabilities(model).eval(),
                (torch.from_numpy(inputs),),
                input_names=[f"{model.noun}s"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "N"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise UserError(f"torch cannot export {path} ({cause}). Run it with `predict`.") from error
    assert program
    constants = (each.const_value for each in program.model.graph.initializers.values())
    if (size := sum(each.nbytes for each in constants if each is not None)) > MAX_BYTES:
        raise UserError(
            f"{path} has {size / 1e9:.1f} GB of weights, and one ONNX file holds "
            f"{MAX_BYTES // 10**9} GB. Use a head, or an ensemble of fewer or smaller models."
        )
    ClearMetadataAndDocStringPass()(program.model)  # torch's notes name this machine's files
    return program.model_proto


def _with_labels(proto: onnx.ModelProto, about: dict[str, Any]) -> onnx.ModelProto:
    graph, names = proto.graph, np.array(about["classes"], object)
    graph.initializer.append(onnx.numpy_helper.from_array(names, "classes"))
    graph.node.append(helper.make_node("ArgMax", ["probabilities"], ["best"], axis=1, keepdims=0))
    graph.node.append(helper.make_node("Gather", ["classes", "best"], ["labels"]))
    graph.output.insert(0, helper.make_tensor_value_info("labels", TensorProto.STRING, ["N"]))
    proto.ir_version, proto.producer_name = IR_VERSION, PRODUCER
    proto.ClearField("producer_version")
    helper.set_model_props(proto, {key: json.dumps(value) for key, value in about.items()})
    return proto
