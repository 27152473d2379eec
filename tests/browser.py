"""Drives headless Chromium over its debugging pipe."""

import json
import os
import select
import subprocess

from tests.harness import LIMIT_SECONDS


class Browser:
    def __init__(self, profile):
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update"
        flags += " --disable-dev-shm-usage --hide-scrollbars --remote-debugging-pipe"
        spaced = [f"--user-data-dir={profile}", "--host-resolver-rules=MAP * ~NOTFOUND"]
        # Chromium reads descriptor 3 and writes descriptor 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2 </dev/null', "sh", "chromium", *flags.split(), *spaced],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.unread = b""
        self.events = []
        self.calls = 0
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Network.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], LIMIT_SECONDS)[0], "Chromium does not answer"
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, path, width=1100, scheme="light"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        loaded = f"location.href == {json.dumps(path.as_uri())} && document.readyState == 'complete'"
        while not self.evaluate(loaded):
            pass

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.innerText)")

    def requests(self):
        sent = [event for event in self.events if event.get("method") == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]

    def close(self):
        """Chromium ends with its pipe."""
        self.process.communicate(timeout=LIMIT_SECONDS)
