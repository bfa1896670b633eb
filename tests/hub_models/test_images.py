"""Models of pictures, against transformers' own answers."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
import tritonclient.grpc as grpcclient
from pictures import FAULTS, PICTURES, THREADS, as_the_library_reads, saved, scene, translucent
from PIL import Image
from tritonclient.utils import InferenceServerException

from kit.command import finish, serving, start
from kit.graphs import graph
from kit.rpc import grpc_input
from kit.server import Server

pytestmark = pytest.mark.timeout(900)
FILES = list(PICTURES.values())
TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TIMM = {
    "architecture": "resnet18",
    "num_classes": 2,
    "pretrained_cfg": {
        "input_size": [3, 64, 64],
        "interpolation": "bicubic",
        "crop_pct": 0.95,
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2, 0.3, 0.4],
    },
}


def ask(server, model, *files):
    with grpcclient.InferenceServerClient(server.grpc) as client:
        result = client.infer(model, [grpc_input("image", np.array([[file] for file in files], object))])
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def assert_each_fault_fails_alone(server, model, output):
    def attempt(file):
        try:
            return ask(server, model, file)[output]
        except InferenceServerException as error:
            return error

    good = PICTURES["jpeg"]
    text = base64.b64encode(good)
    forms = [
        base64.encodebytes(good),
        base64.urlsafe_b64encode(good).rstrip(b"="),
        b"data:image/jpeg;base64," + text,
    ]
    with ThreadPoolExecutor(16) as pool:
        expected, *answers = pool.map(attempt, [good, *forms, *(file for file, _ in FAULTS)])
    for answer in answers[: len(forms)]:
        np.testing.assert_allclose(answer, expected, atol=1e-4)
    for error, (_, words) in zip(answers[len(forms) :], FAULTS, strict=True):
        assert words in str(error) and "INVALID_ARGUMENT" in str(error)


def assert_ranked_alike(found, expected):
    assert found["top_labels"].tolist() == [[each["label"].encode() for each in row] for row in expected]
    scores = [[each["score"] for each in row] for row in expected]
    np.testing.assert_allclose(found["top_scores"], scores, atol=1e-4)
    assert (found["label"] == found["top_labels"][:, :1]).all()
    assert (found["score"] == found["top_scores"][:, :1]).all()


def pull(folder, repository, *flags):
    finish(start("pull", folder, repository, *flags), timeout=120)


def test_resnet_classifies_as_the_library_does(tmp_path):
    with serving("hf:microsoft/resnet-50", tmp_path) as server:
        library = transformers.pipeline("image-classification", "microsoft/resnet-50")
        expected = library([as_the_library_reads(file) for file in FILES])
        server.wait(timeout=600)
        assert_ranked_alike(ask(server, "resnet-50", *FILES), expected)
        assert_ranked_alike(
            ask(server, "resnet-50", *THREADS), [expected[list(PICTURES).index("one pixel")]] * 2
        )
        assert_each_fault_fails_alone(server, "resnet-50", "top_scores")


def test_dinov2_gives_the_pooled_vector(tmp_path):
    files = [
        PICTURES[name]
        for name in ("jpeg", "large", "turned", "alpha", "palette", "cmyk", "one pixel", "wide")
    ]
    with serving("hf:facebook/dinov2-small", tmp_path) as server:
        library = transformers.pipeline("image-feature-extraction", "facebook/dinov2-small", pool=True)
        expected = [library(as_the_library_reads(file))[0] for file in files]
        found = ask(server.wait(timeout=600), "dinov2-small", *files)["embedding"]
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """A folder has no tag, so its task is told from its files."""
    root = tmp_path_factory.mktemp("made-up")
    torch.manual_seed(0)
    clip = transformers.CLIPConfig(
        text_config=TINY, vision_config={**TINY, "image_size": 32, "patch_size": 8}, projection_dim=6
    )
    transformers.CLIPModel(clip).save_pretrained(root / "clip")
    transformers.CLIPImageProcessor(size=32, crop_size=32).save_pretrained(root / "clip")
    tagger = transformers.ResNetConfig(
        embedding_size=4,
        hidden_sizes=[8],
        depths=[1],
        num_labels=3,
        problem_type="multi_label_classification",
    )
    transformers.ResNetForImageClassification(tagger).save_pretrained(root / "tagger")
    transformers.BitImageProcessor(size=32, do_center_crop=False).save_pretrained(root / "tagger")
    pull(root / "clip", root / "models")
    config = root / "models/clip-transformers/config.pbtxt"
    config.write_text(config.read_text().replace('"none"', '"#ffffff"'))
    pull(root / "tagger", root / "models")
    with Server(root / "models") as server:
        yield server.wait(timeout=600), root


def test_clip_gives_its_side_of_pictures_on_the_chosen_background(made_up):
    server, root = made_up
    on_white = Image.alpha_composite(Image.new("RGBA", translucent().size, "white"), translucent())
    inputs = transformers.AutoImageProcessor.from_pretrained(root / "clip")(on_white, return_tensors="pt")
    expected = transformers.CLIPModel.from_pretrained(root / "clip").get_image_features(**inputs)
    found = ask(server, "clip", PICTURES["alpha"])["embedding"]
    np.testing.assert_allclose(found, expected.pooler_output.detach(), atol=1e-4)


def test_a_head_of_many_labels_takes_pictures_of_differing_sizes(made_up):
    server, root = made_up
    files = [saved(scene(width, 40, seed)) for seed, width in enumerate((40, 90, 40, 25, 90))]
    library = transformers.pipeline("image-classification", str(root / "tagger"))
    assert_ranked_alike(
        ask(server, "tagger", *files), library([as_the_library_reads(file) for file in files])
    )
    with pytest.raises(InferenceServerException, match="at most 64 times the other"):
        ask(server, "tagger", THREADS[0])


# As the hub has them: old ones leave most to the class's defaults.
PROCESSORS = {
    "convnext": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875},
    "vit": {"feature_extractor_type": "ViTFeatureExtractor", "size": {"height": 48, "width": 80}},
    "clip": {"image_processor_type": "CLIPImageProcessor", "size": 40, "crop_size": 45, "resample": 1},
    "mobilevit": {"image_processor_type": "MobileViTImageProcessor", "size": 72, "crop_size": 64},
    "timm": None,
}


@pytest.fixture(scope="module")
def onnx_steps(tmp_path_factory):
    """Only the first step of each pipeline is loaded."""
    root = tmp_path_factory.mktemp("onnx")
    pixels = ("FLOAT", ["n", 3, "height", "width"])
    network = graph([("Identity", ["pixel_values"], "states")], {"pixel_values": pixels}, {"states": pixels})
    for name, processor in PROCESSORS.items():
        (root / name).mkdir()
        (root / name / "model.onnx").write_bytes(network.SerializeToString())
        file, settings = ("preprocessor_config.json", processor) if processor else ("config.json", TIMM)
        (root / name / file).write_text(json.dumps(settings))
        pull(root / name, root / "models", "--task=image-embedding")
    loads = (f"--load-model={name}-image" for name in PROCESSORS)
    with Server(root / "models", "--model-control-mode=explicit", *loads) as server:
        yield server.wait(), root


@pytest.mark.parametrize("name", PROCESSORS)
def test_without_python_the_pixels_are_within_two_levels_of_the_librarys(onnx_steps, name):
    server, root = onnx_steps
    processor = transformers.AutoImageProcessor.from_pretrained(root / name)

    def process(picture):
        picture.info.clear()  # Some processors paint a palette's one transparent colour white.
        return processor(picture, return_tensors="pt")["pixel_values"].numpy()

    level = np.abs(process(Image.new("RGB", (9, 9), "white")) - process(Image.new("RGB", (9, 9)))).max() / 255
    far = {}
    for kind, file in PICTURES.items():
        found = ask(server, f"{name}-image", file)["pixel_values"]
        levels = np.abs(found - process(as_the_library_reads(file))) / level
        if levels.max() > 2.01 or levels.mean() > 0.1:
            far[kind] = (levels.max(), levels.mean())
    assert far == {}
    for file in THREADS:
        found, expected = (ask(server, f"{name}-image", each) for each in (file, PICTURES["one pixel"]))
        middle = np.s_[..., 5:-5, 5:-5]
        np.testing.assert_array_equal(found["pixel_values"][middle], expected["pixel_values"][middle])


def test_without_python_each_fault_fails_alone(onnx_steps):
    assert_each_fault_fails_alone(onnx_steps[0], "vit-image", "pixel_values")
