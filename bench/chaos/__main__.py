"""Runs mixed traffic against a real server, beside misbehaving clients and faults, and checks every answer.

    npm run chaos -- [--seed N] [--seconds S] [--faults NAME ...]

It fails on an answer that is lost, doubled, wrong or out of order, on memory past the budget and its
allowance, on anything left behind, and if a workload or a fault never ran. A failed run keeps its folder,
with the server's log and the times of the faults.

The seed fixes each client's requests and the order of the faults, but not how they interleave. SERVER_CMD
names another server to test. The pytorch backend takes part if this Python has PyTorch, or if PYTORCH_ENV
names an environment that has.
"""

from __future__ import annotations

import argparse
import asyncio
import random
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from kit.flags import LOAD_ALL
from kit.server import Server

from .footprint import BUDGET, MIB
from .models import Model
from .phases import all_phases
from .report import summary, timeline
from .repository import available_models, write_folder
from .run import PATIENCE, Run
from .schedule import FAULT_NAMES

FLAGS = (
    *LOAD_ALL,
    f"--max-queued-bytes={BUDGET}",
    f"--cache-config=local,size={4 * MIB}",
    f"--exit-timeout-secs={PATIENCE}",
)
OVERTIME_SECS = 300  # For the first round of faults, the last jobs and the shutdown, should they all be slow.


async def chaos(server: Server, models: list[Model], args: argparse.Namespace, folder: Path) -> bool:
    run, at_rest, peak = Run(server, models, args.seed), {}, {}
    try:
        phases = all_phases(run, args.seconds, args.faults, folder / "tmp", at_rest, peak)
        await asyncio.wait_for(phases, args.seconds + OVERTIME_SECS)
    except Exception as error:
        traceback.print_exc()
        run.fail("the run broke off", f"{error!r}; the server's exit status is {server.process.poll()}")
    await run.channel.close()
    (folder / "faults.log").write_text(timeline(run))
    print(summary(run, at_rest, peak))
    return not run.failures


def main() -> int:
    parser = argparse.ArgumentParser(
        "npm run chaos --", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    parser.add_argument(
        "--seconds",
        type=float,
        default=60,
        help="how long faults go on (60). Each has one turn in any case, which takes 40 s or more",
    )
    parser.add_argument(
        "--faults",
        nargs="+",
        choices=FAULT_NAMES,
        default=FAULT_NAMES,
        metavar="NAME",
        help=f"only these, to narrow down a failure: {', '.join(FAULT_NAMES)}",
    )
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Seed {args.seed}, in {folder}", flush=True)
    (folder / "tmp").mkdir()
    models = available_models()
    for model in models:
        write_folder(folder / "models", model)
    collects = "--expose-gc --import=data:text/javascript,process.on('SIGUSR2',()=>gc())"
    snapshots = f'--heapsnapshot-signal=SIGURG --diagnostic-dir="{folder}"'
    env = {"TMPDIR": str(folder / "tmp"), "NODE_OPTIONS": f"{collects} {snapshots}"}
    with Server(folder / "models", *FLAGS, env=env) as server:
        passed = asyncio.run(chaos(server.wait(timeout=180), models, args, folder))
    if passed:
        shutil.rmtree(folder)
        print(f"Seed {args.seed} passed.")
        return 0
    print(f"Seed {args.seed} failed. See {server.log_path} and {folder / 'faults.log'}.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
