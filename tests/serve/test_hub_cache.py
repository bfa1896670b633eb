"""How `despina pull` fetches models, and what it says when it cannot."""

import threading

import pytest
from mock_hub import WEIGHTS, Hub, Puller, model_files, network, pausing, sentence_files

from kit.command import finish, start
from kit.waiting import until

FILES = {**model_files(network()), **sentence_files(mean_tokens=True)}
UPDATED = {**FILES, WEIGHTS: network(seed=1).SerializeToString()}
PART = 10_000


@pytest.fixture
def resume():
    event = threading.Event()
    yield event
    event.set()


def test_a_killed_update_leaves_the_old_model_usable_and_goes_on_where_it_stopped(hub, pull, resume):
    assert pull.weights() == FILES[WEIGHTS]
    hub.publish("acme/tiny", UPDATED)
    hub.mishaps = [pausing(PART, resume)]
    with pull.start() as process:
        until(lambda: pull.partial_sizes() == [PART])
        process.kill()
    assert pull.weights(HF_HUB_OFFLINE="1") == FILES[WEIGHTS]
    assert pull.weights() == UPDATED[WEIGHTS]
    assert hub.ranges() == [None, None, f"bytes={PART}-"] and pull.partial_sizes() == []


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_connection_is_made_again(hub, pull, honours_ranges):
    def once_it_is_written(body):
        yield body[:PART]
        until(lambda: pull.partial_sizes() == [PART])

    hub.honours_ranges = honours_ranges
    hub.mishaps = [once_it_is_written]
    assert pull.weights() == FILES[WEIGHTS]
    assert hub.ranges() == [None, f"bytes={PART}-"]


def test_damaged_bytes_never_enter_the_cache(hub, pull):
    hub.mishaps = [lambda body: [body[::-1]]] * 3
    assert "checksum" in pull.refusal()
    assert pull.weights() == FILES[WEIGHTS]


def test_runs_at_the_same_time_both_get_the_whole_model(hub, pull, resume):
    hub.mishaps = [pausing(PART, resume)]
    slow, slow_into = pull.start(), pull.into
    until(lambda: pull.partial_sizes() == [PART])
    assert pull.weights() == FILES[WEIGHTS]
    resume.set()
    finish(slow)
    assert (slow_into / "tiny-onnx/1/model.onnx").read_bytes() == FILES[WEIGHTS]
    assert pull.partial_sizes() == []


def test_a_cached_model_needs_no_hub(hub, pull):
    assert "not in the cache" in pull.refusal(HF_HUB_OFFLINE="1")
    assert hub.seen == []
    pull.weights()
    hub.seen.clear()
    assert pull.weights(f"hf:acme/tiny@{hub.commit}") == FILES[WEIGHTS]
    assert hub.seen == []
    hub.stop()
    assert pull.weights() == FILES[WEIGHTS]
    assert "using the cached hf:acme/tiny, because cannot reach" in pull.output
    assert "HF_ENDPOINT" in pull.refusal("hf:acme/other")


def test_a_conversion_whose_original_is_gone_says_so_and_works_offline(hub, pull):
    hub.publish("port/tiny", model_files(network()), cardData={"base_model": "acme/gone"})
    for offline in ("0", "1"):
        pull.weights("hf:port/tiny", HF_HUB_OFFLINE=offline)
        assert "does not say how to pool" in pull.output


def test_revisions(hub, pull):
    commit = hub.publish("acme/tiny", UPDATED, "refs/pr/7")
    assert pull.weights("hf:acme/tiny@refs/pr/7") == UPDATED[WEIGHTS]
    assert f"hf:acme/tiny@{commit}" in (pull.into / "tiny/config.pbtxt").read_text()
    assert "has no revision 'v9'" in pull.refusal("hf:acme/tiny@v9")


def test_the_token_goes_to_the_hub_and_not_to_its_file_store(hub, tmp_path):
    with Hub(store=hub) as front:
        front.tokens["acme/tiny"] = "made-up"
        pull = Puller(front, tmp_path)
        assert "set HF_TOKEN" in pull.refusal()
        assert "wrong-one" not in pull.refusal(HF_TOKEN="wrong-one")
        assert pull.weights(HF_TOKEN="made-up\n") == FILES[WEIGHTS]
    assert [headers["Authorization"] for _, headers in hub.seen] == [None]


def test_a_new_commit_costs_only_the_files_that_changed(hub, pull):
    pull.weights()
    commit = hub.publish("acme/tiny", {**FILES, "README.md": b"A new page"})
    assert pull.weights() == FILES[WEIGHTS]
    assert commit in (pull.into / "tiny/config.pbtxt").read_text() and hub.ranges() == [None]


def test_a_refusal_that_is_not_about_the_model_does_not_blame_its_name(hub, tmp_path):
    with Hub(store=hub) as front:
        pull = Puller(front, tmp_path)
        hub.refusal = (403, {})
        assert f"{hub.url}, where the hub keeps the files" in pull.refusal()
        front.refusal = (429, {"RateLimit": '"api";r=0;t=5500'})
        assert "Try again in 5500 s, or set HF_TOKEN" in pull.refusal()
        front.refusal = (401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        assert "does not accept HF_TOKEN" in pull.refusal(HF_TOKEN="made-up")


def test_file_names_from_the_hub_stay_in_their_folder(hub, pull):
    others = {path: content for path, content in FILES.items() if path != WEIGHTS}
    hub.publish("acme/tiny", {**others, "../../../../../stray.onnx": FILES[WEIGHTS]})
    assert "has no model.safetensors" in pull.refusal()
    assert "not the name of a hub model" in pull.refusal("hf:../tiny")
    assert not list(pull.folder.rglob("stray*"))


def test_a_model_of_another_kind_is_refused_before_its_weights_are_fetched(hub, pull):
    files = model_files(network(), architectures=["DetrForObjectDetection"])
    hub.publish("acme/finder", files, pipeline_tag="object-detection")
    assert "is a model for 'object-detection'" in pull.refusal("hf:acme/finder")
    assert hub.ranges() == []


def test_a_stage_that_the_weights_lack_is_refused(hub, pull):
    hub.publish("acme/dense", {**FILES, **sentence_files("Dense", mean_tokens=True)})
    assert "--weights=safetensors" in pull.refusal("hf:acme/dense")


def test_safetensors_stand_in_for_onnx_weights_that_cannot_be_used_unless_those_were_asked_for(hub, pull):
    files = {path: content for path, content in FILES.items() if path != "tokenizer.json"}
    hub.publish("acme/tiny", {**files, "model.safetensors": b"x"})
    assert "has no tokenizer.json" in pull.refusal("hf:acme/tiny", "--weights=onnx")
    assert "taking the safetensors weights, because hf:acme/tiny has no tokenizer.json" in finish(
        pull.start()
    )
    assert (pull.into / "tiny-transformers/1/pretrained/model.safetensors").read_bytes() == b"x"


@pytest.mark.parametrize("flags", [(), ("--onnx-file=model.onnx",)])
def test_of_several_exports_the_chosen_one_says_what_the_model_is(hub, pull, flags):
    scoring = {"architectures": ["BertForSequenceClassification"], "id2label": {0: "rock", 1: "ice"}}
    exports = {"encoder": FILES, "onnx": model_files(network(2), **scoring)}
    files = {
        f"{folder}/{path.removeprefix('onnx/')}": content
        for folder, export in exports.items()
        for path, content in export.items()
        if path in (WEIGHTS, "config.json", "tokenizer.json")
    }
    hub.publish("acme/tiny", files)
    finish(pull.start("hf:acme/tiny", *flags))
    assert (pull.into / "tiny-scoring/labels.txt").read_text().split() == ["rock", "ice"]


def test_an_export_of_clips_side_of_texts_embeds_texts(hub, pull):
    hub.publish("acme/tiny", model_files(network(), model_type="clip", architectures=["CLIPModel"]))
    finish(pull.start("hf:acme/tiny"))
    assert (pull.into / "tiny-tokenizer").is_dir()


def test_other_weights_can_be_chosen_and_edits_are_never_overwritten(hub, pull):
    hub.publish("acme/tiny", {**FILES, "onnx/small.onnx": UPDATED[WEIGHTS]})
    assert "onnx/model.onnx, onnx/small.onnx" in pull.refusal("hf:acme/tiny", "--onnx-file=large.onnx")
    finish(pull.start("hf:acme/tiny", "--onnx-file=small.onnx"))
    weights = pull.into / "tiny-onnx/1/small.onnx"
    assert weights.read_bytes() == UPDATED[WEIGHTS] and not weights.is_symlink()
    assert "may hold your edits" in finish(start("pull", "hf:acme/tiny", pull.into, env=pull.env), 1)
