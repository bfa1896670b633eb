"""Signals and crashes at awkward moments of a load, a gate or an idle model."""

import os
import signal

import psutil
import pytest

from kit.flags import LOAD_ALL
from kit.lab import ask, post_x, value
from kit.repository import write_model
from kit.rest import assert_error, healthy, request_load, unload
from kit.server import assert_nothing_left, exit_status
from kit.waiting import PATIENCE, eventually, later, until

ON_DEMAND = "--model-control-mode=on-demand"
PORT = '{ datatype: "INT32", dims: [1] }'
CRASH = -1


def write_typescript(repository, top=""):
    """Answers with its process id."""
    folder = write_model(repository, "m", None)
    (folder / "model.ts").write_text(f"""{top}
        export default {{ inputs: {{ X: {PORT} }}, outputs: {{ Y: {PORT} }},
          execute: ({{ X }}) => (X.data[0] === {CRASH} ? process.exit(1) : {{ Y: process.pid }}) }};""")
    return folder


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_group_while_a_model_is_compiled(serve, repository, scratch, how):
    slow = write_typescript(repository, 'import "./slow.ts";') / "slow.ts"
    os.mkfifo(slow)
    server = serve(ON_DEMAND, env={"TMPDIR": str(scratch)})
    accepted = later(post_x, server, "m")
    with later(slow.open, "w").result(PATIENCE) as source:  # It opens once the compiler reads it.
        if how == signal.SIGKILL:
            server.stop(how)
            assert_nothing_left(server)
        else:
            os.killpg(server.process.pid, how)
            until(lambda: not healthy(server, "health/ready"))
            source.write("import.meta.url;")  # With this in it, the file is read only once.
    if how == signal.SIGINT:
        assert value(accepted.result(PATIENCE)) > 0 and exit_status(server) == 0
        assert_nothing_left(server)
    eventually(lambda: list(scratch.iterdir()), [])


def test_typescript_cycles_with_crashes_lose_only_the_culprit_and_leave_nothing(serve, repository, scratch):
    write_typescript(repository)
    server = serve(ON_DEMAND, env={"TMPDIR": str(scratch)})

    def held():
        process = psutil.Process(server.process.pid)
        # In this order, a connection that closes in between cannot make the count too low.
        return len(server.processes()), process.num_fds() - len(process.net_connections("tcp"))

    ask(server, "m")
    unload(server, "m")
    until(lambda: len(server.processes()) == 2, what="only the server and its reaper")
    before = held()
    for cycle in range(2):
        os.kill(ask(server, "m"), signal.SIGKILL)  # While it is idle.
        eventually(lambda: server.log().count("was killed by SIGKILL"), cycle + 1)
        culprit, *others = [later(post_x, server, "m", x) for x in (CRASH, 1, 2, 3)]
        assert_error(culprit.result(PATIENCE), 500, "exited with status 1")
        assert all(value(each.result(PATIENCE)) > 0 for each in others)
        assert_error(post_x(server, "m", CRASH), 500)
        unload(server, "m")  # While it is being replaced.
    until(lambda: held() <= before, what=f"processes and files to be {before} again")
    assert list(scratch.glob("*/*")) == []
    assert server.stop() == 0


@pytest.mark.parametrize("replay_ends", [True, False])
def test_a_shutdown_during_a_gates_replay(lab, serve, replay_ends):
    lab.model("m", config='parameters { key: "despina.gate.tolerance" value { string_value: "any" } }')
    server = serve(*LOAD_ALL, f"--exit-timeout-secs={PATIENCE if replay_ends else 1}")
    ask(server, "m")
    lab.program("m", add=2)
    lab.hold("m", "execute")
    loading = later(request_load, server, "m")
    lab.wait("execute", count=2)
    server.process.send_signal(signal.SIGTERM)
    until(lambda: not healthy(server, "health/ready"))
    if replay_ends:
        lab.release("m", "execute")
    assert loading.result(PATIENCE).status_code == (200 if replay_ends else 503)
    assert exit_status(server) == 0 and "refused by its gate" not in server.log()
    assert len(lab.events("finalized")) == 1 + replay_ends
    assert_nothing_left(server)
