"""Trains models/digits, a small neural network that reads 8 x 8 handwritten digits.

    pip install onnx scikit-learn && python examples/train_digits.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from the UCI
Machine Learning Repository (https://doi.org/10.24432/C50P49, CC BY 4.0), as scikit-learn ships it.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FULL_INK = 16


def split() -> list[NDArray[Any]]:
    """Training pixels, held-out pixels, training digits and held-out digits."""
    pixels, digits = load_digits(return_X_y=True)
    return list(
        train_test_split(pixels.astype(np.float32), digits, test_size=0.2, stratify=digits, random_state=0)
    )


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "hidden_weight": network.coefs_[0] / FULL_INK,  # So that the model takes the pixels unscaled.
        "hidden_bias": network.intercepts_[0],
        "output_weight": network.coefs_[1],
        "output_bias": network.intercepts_[1],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["pixels", "hidden_weight", "hidden_bias"], ["sums"]),
            helper.make_node("Relu", ["sums"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "output_weight", "output_bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["probabilities"]),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    pixels, held_out_pixels, digits, held_out_digits = split()
    network = MLPClassifier(hidden_layer_sizes=[48], alpha=0.01, max_iter=1000, random_state=0)
    network.fit(pixels / FULL_INK, digits)
    accuracy = network.score(held_out_pixels / FULL_INK, held_out_digits)
    print(f"{accuracy:.1%} of {len(held_out_digits)} held-out digits are read correctly")
    onnx.save(to_onnx(network), Path(__file__).parent / "models/digits/1/model.onnx")


if __name__ == "__main__":
    main()
