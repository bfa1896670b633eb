"""ONNX models of pictures, which need no Python. tests/hub_models has the formats and the resizing."""

import base64
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from mock_hub import WEIGHTS, Hub

from kit.command import finish, serving, start
from kit.graphs import graph
from kit.rest import assert_error, infer, outputs, tensor

LABELS = ["red", "green", "blue"]
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 4, "image_mean": 0, "image_std": 1}


def files(name, nodes, shape, batch="n", processor=PROCESSOR, **config):
    pixels = {"pixel_values": ("FLOAT", [batch, 3, 4, 4])}
    network = graph(nodes, pixels, {name: ("FLOAT", [batch, *shape])}, tokens=np.array([0, 3, 16]))
    return {
        WEIGHTS: network.SerializeToString(),
        "config.json": config,
        "preprocessor_config.json": processor,
    }


def publish(hub):
    means = [("ReduceMean", ["pixel_values"], "logits", {"axes": [2, 3], "keepdims": 0})]
    tokens = [
        ("Reshape", ["pixel_values", "tokens"], "flat"),
        ("Transpose", ["flat"], "last_hidden_state", {"perm": [0, 2, 1]}),
    ]
    head = {"architectures": ["ViTForImageClassification"], "id2label": dict(enumerate(LABELS))}
    hub.publish("acme/colour", files("logits", means, [3], **head))
    corner = files("last_hidden_state", tokens, [16, 3], batch=1, model_type="dinov2")
    hub.publish("acme/corner", corner, pipeline_tag="image-feature-extraction")
    hub.publish("acme/padded", files("logits", means, [3], processor={**PROCESSOR, "do_pad": True}, **head))
    hub.publish("acme/misfit", files("logits", means, [3], processor={**PROCESSOR, "size": 5}, **head))


def png(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = np.shape(pixels)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in np.array(pixels, np.uint8))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND")))


def ask(server, model, *pictures):
    return infer(
        server, model, tensor("image", "BYTES", [[base64.b64encode(each).decode()] for each in pictures])
    )


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    with Hub() as hub:
        publish(hub)
        yield hub.env(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def server(env, tmp_path_factory):
    repository = tmp_path_factory.mktemp("pulled") / "models"
    for name in ("colour", "corner"):
        finish(start("pull", f"hf:acme/{name}", repository, env=env))
    config = repository / "corner-image/config.pbtxt"
    edited = config.read_text().replace(str(8192 * 8192), "16").replace('"none"', '"#0000ff"', 1)
    config.write_text(edited)
    with serving(
        repository, repository.parent, "--disable-auto-complete-config", "--strict-outputs"
    ) as server:
        yield server.wait()


def test_each_picture_gets_its_classes_in_order(server):
    found = outputs(ask(server, "colour", png([[[51, 255, 0]]]), png([[[0, 51, 255, 0]] * 9] * 2)))
    powers = np.exp([1, 0.2, 0])
    assert found["label"] == ["green", "blue"]
    assert found["top_labels"] == ["green", "red", "blue", "blue", "green", "red"]
    np.testing.assert_allclose(found["top_scores"], np.tile(powers / powers.sum(), 2), atol=1e-6)
    assert found["score"] == found["top_scores"][::3]


def test_the_class_token_is_the_vector(server):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3))
    found = outputs(ask(server, "corner", *map(png, pixels)))
    np.testing.assert_allclose(found["embedding"], pixels[:, 0, 0].ravel() / 255, atol=1e-6)


def test_the_limit_and_the_background_can_be_edited(server):
    assert outputs(ask(server, "corner", png([[[255, 0, 0, 0]] * 16])))["embedding"] == [0, 0, 1]
    assert_error(ask(server, "corner", png([[[0, 0, 0]] * 17])), 400, "17 x 1 pixels, and the limit is 16")


def test_a_wrong_file_is_refused_with_its_cause(server):
    whole = png(np.random.default_rng(0).integers(0, 256, (40, 40, 3)))
    assert_error(ask(server, "colour", whole[:2000]), 400, "truncated")
    assert_error(ask(server, "colour", b"<svg/>"), 400, "is SVG")


def test_only_a_worker_loads_the_decoders(server):
    maps = {each.pid: Path(f"/proc/{each.pid}/maps").read_text() for each in server.processes()}
    loaders = {pid for pid, text in maps.items() if "libvips" in text}
    assert len(loaders) == 2 and server.process.pid not in loaders


@pytest.mark.parametrize(("name", "words"), [("padded", "'do_pad' set to true"), ("misfit", "makes [3,5,5]")])
def test_what_cannot_be_followed_is_refused(env, tmp_path, name, words):
    assert words in finish(start("pull", f"hf:acme/{name}", tmp_path / "models", env=env), 1)
