"""Short executions are sent ahead, and nothing is stranded behind one that turns out to be long."""

from concurrent.futures import ThreadPoolExecutor

from kit.lab import ask
from kit.waiting import PATIENCE, later

BLOCKER = -1
HOOKS = f"""
def execute(self, requests):
    x = pb_utils.get_input_tensor_by_name(requests[0], "X").as_numpy()
    if x[0] == {BLOCKER}:
        self.gate("blocker")
    self.seen.append(int(x[0]))
    return [self.reply(x + 1)]

def on_initialize(self):
    self.seen = []

def on_finalize(self):
    self.note("execute", xs=self.seen)
"""


def test_calls_behind_a_blocked_instance_run_once_on_its_sibling(lab, serve):
    lab.model("m", hooks=HOOKS, count=2)
    server = serve()
    sent = []
    with ThreadPoolExecutor(16) as pool:
        for turn in range(5):
            xs = list(range(turn * 200, turn * 200 + 200))
            sent += [*xs, BLOCKER]
            lab.hold("m", "blocker")
            answers = pool.map(lambda x: ask(server, "m", x), xs, timeout=PATIENCE)
            early = [next(answers) for _ in range(50)]
            blocked = later(ask, server, "m", BLOCKER)
            assert [*early, *answers] == [x + 1 for x in xs]
            assert not blocked.done()
            lab.release("m", "blocker")
            assert blocked.result(PATIENCE) == BLOCKER + 1
    assert server.stop() == 0
    assert sorted(lab.executed("m")) == sorted(sent)
