"""Repository agents: the built-in checksum, and programs."""

import base64
import hashlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from kit.command import finish, start
from kit.lab import Lab, ask, post_x
from kit.rest import control, load, unload
from kit.server import CHECKOUT, Server, assert_nothing_left, is_alive
from kit.waiting import later, until

PROGRAMS = {
    # The manual's own example.
    "decrypt": re.search(
        r"```sh\n(.*?)```", (CHECKOUT / "docs/operations/repository-agents.md").read_text(), re.S
    )[1],
    "note": '#!/bin/sh\necho "$1 $DESPINA_AGENT_PARAMETERS" >> "$NOTES/runs"\n',
    "refuse": '#!/bin/sh\nhead -c 100000 /dev/zero | tr "\\0" x >&2; echo " not signed" >&2; exit 3\n',
    "hang": '#!/bin/sh\necho "asking the vault" >&2; sleep 600 & echo $! > "$NOTES/pid"; wait\n',
    "configure": """#!/bin/sh\necho 'parameters { key: "add" value { string_value: "10" } }' >> "$1/config.pbtxt"\n""",
    "swap": '#!/bin/sh\necho "raise SystemExit" > "$NOTES/../models/${1##*/}/1/model.py"\n',
    "modes": '#!/bin/sh\n! find "$1" ! -perm -u+w | grep . >&2\n',
    "broken": "#!/no/such/interpreter\n",
}


def agents(*each):
    """Each is a name, or a name and its parameters."""
    pairs = [(agent, {}) if isinstance(agent, str) else agent for agent in each]
    entry = 'parameters {{ key: "{}" value: "{}" }}'.format
    listed = (f'agents {{ name: "{name}" {" ".join(map(entry, p, p.values()))} }}' for name, p in pairs)
    return f"model_repository_agents {{ {' '.join(listed)} }}"


def checksum(lab, add=1, algorithm="SHA256"):
    digest = hashlib.new(algorithm, lab.source(add).encode()).hexdigest()
    return "checksum", {f"{algorithm}:1/model.py": digest}


def start_server(lab, *flags):
    root = lab.folder.parent
    for name, text in PROGRAMS.items():
        (root / "agents" / name).mkdir(parents=True)
        (root / "agents" / name / "agent").write_text(text)
        (root / "agents" / name / "agent").chmod(0o755)
    (root / "tmp").mkdir()
    (lab.folder / "runs").touch()
    env = {"NOTES": str(lab.folder), "MODEL_KEY": "sesame", "TMPDIR": str(root / "tmp")}
    return Server(lab.repository, f"--repoagent-directory={root / 'agents'}", *flags, env=env)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    repository = tmp_path_factory.mktemp("agents") / "models"
    repository.mkdir()
    lab = Lab(repository)
    with start_server(lab, "--model-control-mode=explicit") as server:
        yield lab, server.wait()


def failure(server, name):
    response = control(server, "load", name)
    assert response.status_code == 400, response.text
    return response.json()["error"]


def copies(lab, name):
    return [Path(top) for top, _, _ in os.walk(lab.folder.parent / "tmp") if Path(top).name == name]


def runs(lab):
    return (lab.folder / "runs").read_text().splitlines()


def check(lab, name, status):
    directory = f"--repoagent-directory={lab.folder.parent / 'agents'}"
    return finish(start("check", lab.repository / name, directory, env={"NOTES": str(lab.folder)}), status)


@pytest.mark.parametrize("algorithm", ["MD5", "sha256"])
def test_a_reload_is_checked_too_and_the_model_before_it_stays(shared, algorithm):
    lab, server = shared
    name = f"sum_{algorithm}"
    lab.model(name, config=agents(checksum(lab, 1, algorithm)))
    load(server, name)
    load(server, name)
    assert (ask(server, name), len(lab.events("initialize", name)), len(copies(lab, name))) == (1, 1, 1)

    lab.program(name, add=2)
    [expected], [found] = (checksum(lab, add, algorithm)[1].values() for add in (1, 2))
    words = f"Mismatched {algorithm.upper()} hash for file 1/model.py, expect: {expected}, got: {found}"
    assert words in failure(server, name)
    assert words in check(lab, name, 1)
    assert ask(server, name) == 1

    lab.configure(name, agents(checksum(lab, 2, algorithm)))
    load(server, name)
    assert ask(server, name) == 2
    unload(server, name)
    until(lambda: not copies(lab, name))


def test_a_write_after_the_check_reaches_neither_the_load_nor_a_restarted_instance(shared):
    lab, server = shared
    lab.model("swapped", config=agents(checksum(lab), "swap"))
    load(server, "swapped")
    assert (lab.repository / "swapped/1/model.py").read_text() == "raise SystemExit\n"
    os.kill(lab.events("initialized", "swapped")[0]["pid"], signal.SIGKILL)
    lab.wait("initialized", "swapped", 2)
    until(lambda: post_x(server, "swapped").ok)
    assert ask(server, "swapped") == 1


def test_programs_decrypt_and_configure_a_copy_which_goes_with_the_model(shared):
    lab, server = shared
    lab.model("secret", config=agents("decrypt", checksum(lab), "configure", ("note", {"a b": "$(c)"})))
    plain = lab.repository / "secret/1/model.py"
    encrypt = "openssl enc -aes-256-cbc -pbkdf2 -pass pass:sesame"
    subprocess.run([*encrypt.split(), "-in", plain, "-out", f"{plain}.enc"], check=True)
    plain.unlink()
    assert "0 errors and 0 warnings" in check(lab, "secret", 0)
    assert runs(lab) == []

    load(server, "secret")
    assert ask(server, "secret") == 11
    [copy] = copies(lab, "secret")
    assert runs(lab) == [f"{copy} {json.dumps({'a b': '$(c)'}, separators=(',', ':'))}"]
    assert os.listdir(plain.parent) == ["model.py.enc"]
    unload(server, "secret")
    until(lambda: not copy.exists())


@pytest.mark.parametrize(
    ("agent", "words", "status_of_check"),
    [
        (
            ("checksum", {"MD5:gone": "0"}),
            "failed to open text file for read gone: No such file or directory",
            1,
        ),
        ("absent", "unable to find 'agent' for repo agent 'absent', searched: ", 1),
        ("refuse", r"repo agent 'refuse' exited with status 3\. It said:\nx{3000,4000} not signed$", 0),
        ("broken", "repo agent 'broken' could not start: .*#! line", 0),
    ],
)
def test_a_failed_agent_says_why_and_leaves_nothing(shared, agent, words, status_of_check):
    lab, server = shared
    lab.model("failed", config=agents(agent))
    assert re.search(words, failure(server, "failed"))
    assert (lab.events(name="failed"), copies(lab, "failed")) == ([], [])
    assert bool(re.search(words, check(lab, "failed", status_of_check))) == bool(status_of_check)


def test_a_folder_from_a_mac_with_read_only_files_loads_as_check_says(shared):
    lab, server = shared
    lab.put("mac/1/.DS_Store", "")
    litter = "checksum", {"MD5:./1/.DS_Store": hashlib.md5().hexdigest()}
    lab.model("mac", config=agents(litter, "modes"))
    (lab.repository / "mac/1/model.py").chmod(0o444)
    check(lab, "mac", 0)
    load(server, "mac")
    assert ask(server, "mac") == 1


def test_files_that_come_with_the_request_are_checked(shared):
    lab, server = shared
    name, parameters = checksum(lab)
    tensor = {"data_type": "TYPE_INT32", "dims": [1]}
    config = {
        "backend": "python",
        "input": [{"name": "X", **tensor}],
        "output": [{"name": "Y", **tensor}],
        "model_repository_agents": {"agents": [{"name": name, "parameters": parameters}]},
    }

    def sent(add):
        return {
            "config": json.dumps(config),
            "file:1/model.py": base64.b64encode(lab.source(add).encode()).decode(),
        }

    load(server, "sent", sent(1))
    assert "Mismatched SHA256" in control(server, "load", "sent", sent(2)).text
    assert ask(server, "sent") == 1


def test_a_program_is_killed_with_its_children_at_the_deadline_and_at_shutdown(lab):
    lab.model("m", config=agents("hang"))
    note = lab.folder / "pid"
    with start_server(lab, "--model-control-mode=explicit", "--model-load-timeout-secs=2") as server:
        assert re.search(r"'hang' was killed: .* within 2 s.*\nasking the vault", failure(server.wait(), "m"))
        until(lambda: not is_alive(int(note.read_text())))
        assert copies(lab, "m") == []
        note.unlink()
        later(control, server, "load", "m")
        until(note.exists)
        assert server.stop() == 0
        assert_nothing_left(server)
        assert server.log().count("was killed") == 1
    assert os.listdir(lab.folder.parent / "tmp") == []


def test_polling_runs_agents_only_for_what_has_changed(lab):
    lab.model("m", config=agents("note"))
    lab.model("other")
    lab.ensemble("chain", "m", "m")
    with (lab.repository / "chain/config.pbtxt").open("a") as file:
        file.write(agents("note"))
    with start_server(lab, "--model-control-mode=poll", "--repository-poll-secs=1") as server:
        assert ask(server.wait(), "chain") == 2
        lab.program("other", add=5)
        until(lambda: ask(server, "other") == 5)
        assert len(runs(lab)) == 2
        lab.program("m", add=2)
        until(lambda: ask(server, "chain") == 4)
        assert len(runs(lab)) == 3
