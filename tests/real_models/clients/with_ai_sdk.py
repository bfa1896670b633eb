import json
import subprocess
from pathlib import Path

from .weather import Forecast


class AiSdk:
    """Vercel's, which ai-sdk.cjs drives."""

    def __init__(self, url, model):
        self.command = ["node", Path(__file__).with_name("ai-sdk.cjs"), url, model]

    def chat(self, question):
        return self._run("chat", question)

    def stream(self, question):
        return self._run("stream", question)

    def fill(self, question):
        return Forecast(**self._run("fill", question))

    def call(self, question, force, stream):
        return [tuple(call) for call in self._run("call", question, force, stream)]

    def converse(self, question, follow_up, stream):
        return self._run("converse", question, follow_up, stream)

    def _run(self, method, *arguments):
        return json.loads(subprocess.check_output([*self.command, method, json.dumps(arguments)]))
