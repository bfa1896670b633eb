"""How `despina pull` picks and fetches the files of a GGUF repository."""

import shutil
import threading

from mock_hub import WEIGHTS, model_files, network, pausing

from kit.command import finish
from kit.waiting import until

SOURCE = "hf:acme/Tiny-GGUF"
Q4, Q8 = "Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf"
PARTS = [f"BF16/Tiny-BF16-0000{part}-of-00002.gguf" for part in (1, 2)]
MODEL = "acme/Tiny-GGUF"
FILES = {path: path.encode() * 2000 for path in (Q4, Q8, *PARTS, "mmproj-F16.gguf", "README.md")}


def pulled(pull, source, **env):
    pull.output = finish(pull.start(source, **env))
    return {path.name: path.read_bytes() for path in pull.into.glob("Tiny-GGUF/1/*")}


def test_the_default_is_named_and_is_all_that_is_fetched(hub, pull):
    assert pulled(pull, SOURCE) == {Q4: FILES[Q4]}
    assert f"taking '{Q4}'" in pull.output and "BF16, Q4_K_M, Q8_0" in pull.output
    assert hub.ranges() == [None]
    assert f"{SOURCE}@{hub.commit}" in (pull.into / "Tiny-GGUF/config.pbtxt").read_text()
    assert "from BF16, Q4_K_M, Q8_0" in pull.refusal(f"{SOURCE}:F16")


def test_a_pulled_model_takes_no_more_room_and_outlives_the_cache(pull):
    pulled(pull, f"{SOURCE}:bf16")
    [cached] = pull.folder.glob(f"cache/**/files/*/{PARTS[1]}")
    part = pull.into / "Tiny-GGUF/1" / cached.name
    assert part.samefile(cached) and part.stat().st_mode & 0o222 == 0
    shutil.rmtree(pull.folder / "cache")
    assert [path.read_bytes() for path in sorted(part.parent.iterdir())] == [FILES[path] for path in PARTS]


def test_each_quantisation_stays_usable_offline_when_another_is_updated(hub, pull):
    pulled(pull, f"{SOURCE}:Q4_K_M")
    assert pulled(pull, SOURCE, HF_HUB_OFFLINE="1") == {Q4: FILES[Q4]}
    assert "not in the cache" in pull.refusal(f"{SOURCE}:Q8_0", HF_HUB_OFFLINE="1")
    hub.publish("acme/Tiny-GGUF", {**FILES, Q4: b"new 4", Q8: b"new 8"})
    assert pulled(pull, f"{SOURCE}:Q8_0") == {Q8: b"new 8"}
    assert pulled(pull, f"{SOURCE}:q4_k_m", HF_HUB_OFFLINE="1") == {Q4: FILES[Q4]}
    assert pulled(pull, f"{SOURCE}:Q4_K_M") == {Q4: b"new 4"}
    hub.seen.clear()
    assert pulled(pull, f"{SOURCE}:Q4_K_M@{hub.commit}") == {Q4: FILES[Q4]}
    assert hub.seen == []


def test_a_file_that_no_commit_changed_is_fetched_once(hub, pull):
    pulled(pull, SOURCE)
    for page, quant in ((b"second", "Q8_0"), (b"third", "Q4_K_M")):
        hub.publish("acme/Tiny-GGUF", {**FILES, "README.md": page})
        found = pulled(pull, f"{SOURCE}:{quant}")
    assert found == {Q4: FILES[Q4]} and hub.ranges() == [None, None]


def test_a_killed_download_goes_on_in_the_part_where_it_stopped(hub, pull):
    resume = threading.Event()
    hub.mishaps = [lambda body: [body], pausing(10_000, resume)]
    with pull.start(f"{SOURCE}:BF16") as process:
        until(lambda: pull.partial_sizes() == [10_000])
        process.kill()
    resume.set()
    assert sorted(pulled(pull, f"{SOURCE}:BF16").values()) == [FILES[path] for path in PARTS]
    assert hub.ranges() == [None, None, "bytes=10000-"]


def test_damaged_bytes_are_refused(hub, pull):
    hub.mishaps = [lambda body: [body[::-1]]] * 2
    assert "checksum" in pull.refusal(SOURCE)


def test_a_gated_repository_lists_its_files_but_needs_a_token_for_them(hub, pull):
    hub.gates["acme/Tiny-GGUF"] = "made-up"
    assert "is gated. Accept its terms" in pull.refusal(SOURCE)
    assert pulled(pull, SOURCE, HF_TOKEN="made-up") == {Q4: FILES[Q4]}


def test_onnx_weights_win_unless_a_quantisation_is_named(hub, pull):
    files = {**model_files(network()), **FILES}
    hub.publish("acme/Tiny-GGUF", files)
    assert pulled(pull, SOURCE) == {}
    assert (pull.into / "Tiny-GGUF-onnx/1/model.onnx").read_bytes() == files[WEIGHTS]
    assert pulled(pull, f"{SOURCE}:Q8_0") == {Q8: FILES[Q8]}
    assert "not for a GGUF model" in pull.refusal(f"{SOURCE}:Q8_0", "--task=embedding")


def test_a_quantisation_of_a_model_without_gguf_files_points_to_a_repository_with_them(hub, pull):
    files = {"config.json": {"architectures": ["LlamaForCausalLM"]}, "model.safetensors": b"x"}
    hub.publish("acme/Writer", files)
    assert "Search the hub for 'Writer-GGUF'" in pull.refusal("hf:acme/Writer:Q4_K_M")
