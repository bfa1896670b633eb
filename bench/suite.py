"""Runs the benchmarks, and prints each figure beside its target. Nothing else should run meanwhile.

npm run bench -- [--rounds 3] [--seconds 3] [--chart FILE.svg] [--contenders A,B] [--budget SECS] [section or workload ...]

The native sections and tune_tolerance need NATIVE_BACKENDS=DIR, which holds Triton's onnxruntime/libtriton_onnxruntime.so.
The language section measures llama-server and Ollama if LLAMA_SERVER and OLLAMA name those programs.
The hub_models section needs PyTorch, from PYTORCH_ENV or else from micromamba.
"""

from __future__ import annotations

import argparse
import importlib
import resource
import shutil
from pathlib import Path

from report import Settings
from workloads import WORKLOADS

# Imported only when chosen, because some need packages that the others do not.
SECTIONS = [
    "native_speed",
    "native_memory",
    "many_models",
    "compare",
    "latency",
    "everyday",
    "onnx_models",
    "memory",
    "growth",
    "pressure",
    "peers",
    "embeddings",
    "tune",
    "language",
    "hub_models",
]
MODULES = {"tune": "tuning"}
TUNE_PARTS = ["tune_text", "tune_image", "tune_tolerance"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    known = [*SECTIONS, *TUNE_PARTS, *WORKLOADS]
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    parser.add_argument(
        "--contenders",
        type=lambda names: names.split(","),
        default=[],
        metavar="A,B",
        help="only these beside Despina. In the language section:\n"
        "bare, llama-server-unified, llama-server-split, ollama. In hub_models: bare, infinity",
    )
    parser.add_argument(
        "--budget", type=int, metavar="SECS", help="for each despina tune, in place of its default"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"nothing is named {', '.join(unknown)}. Choose from {', '.join(known)}")
    needs_no_tools = args.names and set(args.names) <= {"language", "hub_models", "tune", *TUNE_PARTS}
    if not needs_no_tools and not (shutil.which("wrk") and shutil.which("h2load")):
        parser.error("wrk and h2load must be on PATH. On Debian and Ubuntu: apt install wrk nghttp2-client")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (most_files, most_files)
    )  # An overload takes 4,000 connections.

    workloads = [name for name in args.names if name in WORKLOADS]
    parts = [name for name in args.names if name in TUNE_PARTS]
    settings = Settings(args.rounds, args.seconds, workloads, args.chart, args.contenders, parts, args.budget)
    section_of = dict.fromkeys(WORKLOADS, "compare") | dict.fromkeys(TUNE_PARTS, "tune")
    chosen = {section_of.get(name, name) for name in args.names or SECTIONS}
    for section in filter(chosen.__contains__, SECTIONS):
        print(f"\n# {section}", flush=True)
        for row in importlib.import_module(MODULES.get(section, section)).run(settings):
            print(str(row).rstrip(), flush=True)


if __name__ == "__main__":
    main()
