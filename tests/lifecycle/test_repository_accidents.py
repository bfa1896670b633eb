"""Emptied configurations, what a NAS leaves in a repository, and folders that hold no model."""

import pytest

from kit.command import ANY_PORTS, finish, serving, start
from kit.lab import ask, post_x
from kit.rest import assert_error, control, index, load, states, unload
from kit.waiting import eventually, until

EXPLICIT = "--model-control-mode=explicit"
ADD_TEN = 'parameters { key: "add" value { string_value: "10" } }'
SYSTEM_FOLDERS = [
    "@eaDir",
    "#recycle",
    "$RECYCLE.BIN",
    "$Recycle.Bin",
    "#snapshot",
    "System Volume Information",
]


def reason(server, name):
    return " ".join(row.get("reason", "") for row in index(server) if row["name"] == name)


def test_an_emptied_config_is_refused_until_the_model_is_unloaded(lab, serve):
    lab.model("m", config=ADD_TEN)
    lab.put("m/configs/chosen.pbtxt", (lab.repository / "m/config.pbtxt").read_text())
    server = serve(EXPLICIT, "--load-model=m", "--model-config-name=chosen")
    for text in [b"", b" \r\n\t\n", b'# backend: "python"\n', b"\xef\xbb\xbf", "# no\r\n".encode("utf-16")]:
        (lab.repository / "m/configs/chosen.pbtxt").write_bytes(text)
        assert_error(control(server, "load", "m"), 400, "configs/chosen.pbtxt is empty")
        assert ask(server, "m") == 11

    unload(server, "m")
    load(server, "m")
    lab.program("m", add=2)
    load(server, "m")  # It has no settings to lose.
    assert len(lab.events("initialized")) == 3


def test_an_evicted_model_does_not_return_with_an_emptied_config(lab, serve):
    lab.model("m", config=ADD_TEN)
    server = serve("--model-control-mode=on-demand", "--model-idle-secs=1")
    assert ask(server, "m") == 11
    eventually(lambda: states(server, "m"), {"UNAVAILABLE"})
    lab.put("m/config.pbtxt", "")
    assert_error(post_x(server, "m"), 503, "failed to load")
    assert "config.pbtxt is empty" in reason(server, "m")
    lab.configure("m", ADD_TEN)
    load(server, "m")
    assert ask(server, "m") == 11


@pytest.mark.parametrize("target", [".", "m/1/model.py", "chain"])
def test_watching_keeps_a_model_whose_config_is_emptied(lab, tmp_path, target):
    lab.model("m", config=ADD_TEN)
    lab.ensemble("chain", "m")
    name = "chain" if target == "chain" else "m"
    with serving(lab.repository / target, tmp_path, "--watch") as server:
        assert ask(server.wait(), name) == 11
        saved = (lab.repository / name / "config.pbtxt").read_text()
        lab.put(f"{name}/config.pbtxt", "\n")
        until(lambda: "config.pbtxt is empty" in reason(server, name))
        assert ask(server, name) == 11
        lab.put(f"{name}/config.pbtxt", saved)
        eventually(lambda: reason(server, name), "")
        assert len(lab.events("initialize")) == 1


def test_what_a_nas_adds_is_no_model_and_no_change(lab, serve):
    lab.model("m")
    server = serve(EXPLICIT, "--load-model=*")
    for folder in SYSTEM_FOLDERS:
        for parent in ["", "m/", "m/1/"]:
            lab.put(f"{parent}{folder}/1/model.py", "deleted last week")
    for file in ["m/Thumbs.db", "m/1/._model.py", "m/1/desktop.ini"]:
        lab.put(file, "")
    load(server, "m")
    assert len(lab.events("initialize")) == 1
    assert [row["name"] for row in index(server)] == ["m"]
    assert_error(control(server, "load", "@eaDir"), 400, "no repository has a folder of that name")
    assert "0 errors and 0 warnings in 1 model" in finish(start("check", lab.repository))


@pytest.mark.parametrize("flags", [[], ["--watch"], [EXPLICIT]])
def test_serve_says_what_a_folder_without_a_model_holds(lab, flags):
    for file in ["weights.safetensors", "README.md", "docs/index.html", "@eaDir/1/model.py", ".gitignore"]:
        lab.put(file, "")
    output = finish(start("serve", lab.repository, *ANY_PORTS, *flags), 1)
    assert "holds no model, only 'README.md', 'docs/', 'weights.safetensors'." in output


def test_tritons_flags_start_on_a_repository_without_a_model(lab, serve):
    lab.put("README.md", "")
    assert index(serve()) == []
