"""`despina serve` on GGUF files, folders and hub repositories."""

import json

import pytest
from mock_hub import Hub, Puller

from kit.command import ANY_PORTS, finish, run_printed_curl, serving, start
from kit.gguf_models import write_random
from kit.rest import ok, post
from kit.rest import serving as ready_models
from kit.server import assert_nothing_left
from kit.waiting import until

NAME = "Tiny-0.6B-Q4_K_M"


def write(folder, name=NAME, parts=1, seed=0):
    """Returns the model's files, in order."""
    write_random(folder / f"{name}.gguf", parts=parts, seed=seed)
    return sorted(folder.glob(f"{name}*.gguf"))


def chat(server, model):
    body = {"model": model, "messages": [{"role": "user", "content": "hi"}], "max_tokens": 2}
    return ok(post(server, "/v1/chat/completions", body))["choices"][0]["message"]


def test_a_lone_file_is_named_after_itself_and_the_printed_chat_works(tmp_path):
    [file] = write(tmp_path / "downloads")
    with serving(file, tmp_path) as server:
        answer = json.loads(run_printed_curl(server.wait()))
        assert (answer["object"], answer["model"]) == ("chat.completion", NAME)


def test_a_later_part_in_a_hugging_face_cache_serves_the_whole_model(tmp_path):
    snapshot = tmp_path / "snapshots/abc"
    (tmp_path / "blobs").mkdir()
    parts = write(snapshot, parts=3)
    for at, part in enumerate(parts):
        part.rename(tmp_path / f"blobs/{at}f")
        part.symlink_to(f"../../blobs/{at}f")
    (tmp_path / "mine.gguf").symlink_to(parts[2])
    for target, name in ((parts[1], NAME), (tmp_path / "mine.gguf", "mine")):
        with serving(target, tmp_path) as server:
            assert chat(server.wait(), name)["role"] == "assistant"
    assert "ln -s" in finish(start("serve", tmp_path / "blobs/0f", *ANY_PORTS), 1)
    parts[2].unlink()
    assert f"unable to find '{parts[2]}'" in finish(start("serve", parts[0], *ANY_PORTS), 1)


@pytest.mark.parametrize("inside", ["", "1"])
def test_a_folder_with_one_model_is_served_under_its_own_name(tmp_path, inside):
    folder = tmp_path / "writer"
    write(folder / inside, parts=2)
    for other in ("README.md", "mmproj-F16.gguf", "config.json", "tokenizer.json"):
        (folder / inside / other).write_text("{}")
    with serving(folder, tmp_path) as server:
        assert ready_models(server.wait()) == {"writer"}


def test_a_folder_with_several_models_lists_them(tmp_path):
    for name in ("a-Q8_0.gguf", "b-00001-of-00002.gguf", "b-00002-of-00002.gguf"):
        (tmp_path / name).touch()
    output = finish(start("serve", tmp_path, *ANY_PORTS), 1)
    assert "several GGUF models: 'a-Q8_0.gguf', 'b-00001-of-00002.gguf'. Name one" in output


def test_watch_follows_every_part(tmp_path):
    parts, newer = write(tmp_path / "old", parts=2), write(tmp_path / "new", parts=2, seed=1)
    with serving(parts[0], tmp_path, "--watch") as server:
        loads = server.wait().log().count("loaded model")
        newer[1].replace(parts[1])
        until(lambda: server.log().count("loaded model") > loads)
        assert chat(server, NAME)["role"] == "assistant"


def test_a_hub_model_is_served_from_the_cache_without_a_copy_and_once_pulled(tmp_path):
    files = {f"Q8_0/{part.name}": part.read_bytes() for part in write(tmp_path / "made", "Tiny-Q8_0", 2)}
    source = "hf:acme/Tiny-GGUF:q8_0"
    with Hub() as hub:
        hub.publish("acme/Tiny-GGUF", {**files, f"{NAME}.gguf": b"not the one"})
        pull = Puller(hub, tmp_path)
        with serving(source, tmp_path, env={**pull.env, "HF_HUB_OFFLINE": ""}) as server:
            assert json.loads(run_printed_curl(server.wait()))["model"] == "Tiny-GGUF"
            for name in (source, "acme/Tiny-GGUF:Q8_0"):
                assert chat(server, name)["role"] == "assistant"
            maps = {area.path for process in server.processes() for area in process.memory_maps()}
            cached = {str(path) for path in tmp_path.glob("cache/**/*.gguf")}
            assert len(cached) == 2 and {path for path in maps if path.endswith(".gguf")} == cached
            assert server.stop() == 0
            assert_nothing_left(server)
    finish(pull.start(source, HF_HUB_OFFLINE="1"))
    with serving(pull.into, tmp_path) as server:
        assert chat(server.wait(), "Tiny-GGUF")["role"] == "assistant"
