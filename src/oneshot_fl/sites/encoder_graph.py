"""A table's encoding as ONNX nodes, so that an exported model takes the cells themselves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from oneshot_fl.data.cells import number
from oneshot_fl.data.encoding import Categorical, Encoding, Numeric

_GAPS = ("na", "n/a", "nan", "NaN", "null", "?", "#n/a", "<na>")
_DOMAIN = "ai.onnx.ml"


def _by_input(encoding: Encoding) -> dict[str, list[Any]]:
    kinds = {"numbers": Numeric, "categories": Categorical}
    return {
        key: [c for c in encoding.columns if isinstance(c, kind)] for key, kind in kinds.items()
    }


def trial_rows(encoding: Encoding) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Random rows, as the ONNX file takes them and as they are encoded."""
    draw, own, count = np.random.default_rng(0), _by_input(encoding), 64
    cells = {
        one.name: draw.choice(one.categories, count).astype(object) for one in own["categories"]
    }
    for one in own["numbers"]:
        cells[one.name] = draw.normal(one.mean, one.deviation or 1, count)
        cells[one.name][draw.random(count) < 0.1] = np.nan
    given = {
        key: np.column_stack([cells[c.name] for c in each]) for key, each in own.items() if each
    }
    return given, encoding(cells, np.arange(count))


def _spellings(column: Categorical, reading: Mapping[str, Any]) -> dict[str, int]:
    """The place of each category, also in its usual cases: ONNX cannot fold case by itself."""
    places = {name: place for place, name in enumerate(column.categories)}
    if "" in places:
        gaps = (*_GAPS, *map(str.upper, _GAPS), *(reading.get("missing") or ()))
        places |= dict.fromkeys(gaps, places[""])
    cases = () if reading.get("exact_labels") else (str.lower, str.upper, str.title, str.capitalize)
    return {case(n): place for case in cases for n, place in places.items() if len(n) > 1} | places


def prepend_encoder(
    proto: onnx.ModelProto, encoding: Encoding, reading: Mapping[str, Any]
) -> dict[str, Any]:
    """Put `numbers` and `categories` in place of the input `rows`. Returns the columns of each."""
    graph, nodes, own = proto.graph, list[onnx.NodeProto](), _by_input(encoding)

    def node(operator: str, *inputs: Any, **attributes: Any) -> str:
        name, given = f"encoder/{len(nodes)}", list(inputs)
        for place, value in enumerate(inputs):
            if not isinstance(value, str):
                given[place] = f"{name}/{place}"
                graph.initializer.append(
                    onnx.numpy_helper.from_array(np.array(value), given[place])
                )
        nodes.append(helper.make_node(operator, given, [name], **attributes))
        return name

    blocks, numbers, starts = [], own["numbers"], dict[str, list[int]]()
    if numbers:
        gaps, means = node("IsNaN", "numbers"), [float(one.mean) for one in numbers]
        for mark in {number(mark, ".") for mark in reading.get("missing") or ()} - {None}:
            gaps = node("Or", gaps, node("Equal", "numbers", mark))
        centres = [float(one.mean) if one.deviation else 0.0 for one in numbers]
        centred = node("Sub", node("Where", gaps, means, "numbers"), centres)
        blocks += [node("Div", centred, [float(one.deviation or 1) for one in numbers]), gaps]
        starts |= {one.name: [n, len(numbers) + n][: one.width] for n, one in enumerate(numbers)}
    start = 2 * len(numbers)
    for place, one in enumerate(own["categories"]):
        keys, values = zip(*_spellings(one, reading).items(), strict=True)
        cells = node("Gather", "categories", [place], axis=1)
        found = node("LabelEncoder", cells, domain=_DOMAIN, keys_strings=keys, values_int64s=values)
        blocks.append(node("Equal", found, range(one.width)))
        starts[one.name] = [*range(start, start := start + one.width)]
    features = node("Concat", *(node("Cast", b, to=TensorProto.FLOAT) for b in blocks), axis=1)
    node("Gather", features, [n for one in encoding.columns for n in starts[one.name]], axis=1)
    nodes[-1].output[0] = graph.input.pop().name
    for key, kind in (("numbers", TensorProto.DOUBLE), ("categories", TensorProto.STRING)):
        if own[key]:
            graph.input.append(helper.make_tensor_value_info(key, kind, ["N", len(own[key])]))
    for place, each in enumerate(nodes):
        graph.node.insert(place, each)
    proto.opset_import.append(helper.make_opsetid(_DOMAIN, 2))
    return {key: [one.name for one in each] for key, each in own.items()}
