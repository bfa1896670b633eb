"""Flags and marks that several test files use."""

import os

IS_REFERENCE = bool(os.environ.get("SERVER_IS_REFERENCE"))
NEWER = "added after 2.51"

EXPLICIT = "--model-control-mode=explicit"
LOAD_ALL = (EXPLICIT, "--load-model=*")
NO_AUTO_COMPLETE = "--disable-auto-complete-config"  # Saves a worker start for each load.
RATE_LIMIT = ("--rate-limit=execution_count", "--rate-limit-resource=slot:1")
# Triton 2.73 keeps client shared memory off until asked. 2.51 has it on, and rejects the flag.
CLIENT_SHM = () if IS_REFERENCE else ("--allow-client-shm=true",)
