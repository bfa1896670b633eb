"""What `despina cache` lists and prunes, and what it leaves."""

import fcntl
import json
import os
import shutil
import threading

import pytest
from mock_hub import WEIGHTS, model_files, network, pausing, sentence_files

from kit.command import finish, serving, start
from kit.waiting import until

FILES = {**model_files(network()), **sentence_files(mean_tokens=True)}
UPDATED = {**FILES, WEIGHTS: network(seed=1).SerializeToString()}


def cache(pull, *arguments, status=0):
    return json.loads(finish(start("cache", *arguments, "--json", env=pull.env), status))


def names(entries):
    return sorted(entry["name"] for entry in entries)


def label(commit):
    return f"hf:acme/tiny@{commit[:12]}"


def test_a_superseded_commit_goes_once_its_server_has_even_by_a_kill(hub, pull, tmp_path):
    with serving("hf:acme/tiny", tmp_path, env={**pull.env, "HF_HUB_OFFLINE": ""}) as server:
        server.wait()
        newer = hub.publish("acme/tiny", UPDATED)
        pull.weights()
        listed = {entry["name"]: entry for entry in cache(pull)["entries"]}
        states = {name: (entry["state"], entry["in_use"]) for name, entry in listed.items()}
        assert states == {label(hub.commit): ("superseded", True), label(newer): ("current", False)}
        assert listed[label(newer)]["bytes"] > len(UPDATED[WEIGHTS])
        # Each of the two signs must do alone: another container sees only the lock, and an earlier release has none.
        lock = tmp_path / "cache/despina/hub/acme--tiny/locks" / hub.commit
        with lock.open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock.rename(tmp_path / "lock")
        assert names(cache(pull, "prune")["in_use"]) == [label(hub.commit)]
        (tmp_path / "lock").rename(lock)
    assert "is shared with" in finish(start("cache", "prune", "--dry-run", env=pull.env))
    pruned = cache(pull, "prune")
    # The files that did not change are shared with the newer commit.
    assert (names(pruned["removed"]), pruned["freed_bytes"]) == ([label(hub.commit)], len(FILES[WEIGHTS]))
    assert pull.weights(HF_HUB_OFFLINE="1") == UPDATED[WEIGHTS]


def test_a_pinned_commit_is_not_superseded_and_a_partial_file_goes_when_its_pull_has(hub, pull, tmp_path):
    pull.weights(f"hf:acme/tiny@{hub.commit}")
    hub.publish("acme/tiny", {**FILES, "README.md": b"A new page"})
    pull.weights()
    newest, resume = hub.publish("acme/tiny", UPDATED), threading.Event()
    hub.mishaps = [pausing(100, resume)]
    with pull.start() as process:
        until(lambda: pull.partial_sizes() == [100])
        assert names(cache(pull, "prune")["in_use"]) == [label(newest)]
        process.kill()
    resume.set()
    assert names(cache(pull, "prune")["removed"]) == [label(newest)] and pull.partial_sizes() == []
    assert len(cache(pull, "prune", "acme/tiny")["removed"]) == 2
    assert list((tmp_path / "cache/despina/hub").iterdir()) == []


def test_environments_go_by_name_or_age_but_not_under_a_lock(pull, tmp_path):
    folder = tmp_path / "cache/despina/python"
    old, held, recent = (letter * 24 for letter in "abc")
    for name in (old, held, recent, "not-ours"):
        (folder / name).mkdir(parents=True)
        (folder / name / "despina-complete").touch()
    for name in (old, held):
        os.utime(folder / name / "despina-complete", (0, 0))
    # A process of another container shows only by its lock. This one would show by its open file, but for the link.
    os.link(folder / held / "despina-complete", tmp_path / "mark")
    with (tmp_path / "mark").open() as mark:
        fcntl.flock(mark, fcntl.LOCK_SH)
        assert names(cache(pull, "prune", "--all", "--dry-run")["removed"]) == [old, recent]
        assert "nothing called 'slip'" in finish(start("cache", "prune", old, "slip", env=pull.env), 1)
        assert names(cache(pull, "prune", held, status=1)["in_use"]) == [held]
        assert names(cache(pull, "prune", "--older-than=30d")["removed"]) == [old]
    assert sorted(path.name for path in folder.iterdir() if path.is_dir()) == [held, recent, "not-ours"]


def test_a_cache_that_takes_no_lock_still_serves(pull, tmp_path):
    pull.weights()
    locks = tmp_path / "cache/despina/hub/acme--tiny/locks"
    shutil.rmtree(locks)
    locks.touch()  # Permissions would not stop root.
    assert pull.weights() == FILES[WEIGHTS] and "warning" not in pull.output
