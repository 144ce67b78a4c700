"""A client with a person at it, who answers each approval form."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager

from scratch import HANDSHAKE, Conversation, Json, Scratch


class Person:
    """`scope` is what the person answers with; `None` is a no."""

    def __init__(self, conversation: Conversation, scope: str | None) -> None:
        self.conversation = conversation
        self.scope = scope
        self.questions: list[str] = []
        self.results: list[Json] = []
        self.ids = itertools.count()
        about = {"name": "interop", "version": "1"}
        capabilities: Json = {"elicitation": {}}
        self.request("initialize", {"protocolVersion": HANDSHAKE, "capabilities": capabilities, "clientInfo": about})
        conversation.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def request(self, method: str, params: Json) -> Json:
        self.conversation.send({"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params})
        while "method" in (message := self.conversation.receive()):
            if message["method"] == "elicitation/create":
                self.questions.append(message["params"]["message"])
                yes = {"action": "accept", "content": {"scope": self.scope}}
                answer = yes if self.scope else {"action": "decline"}
                self.conversation.send({"jsonrpc": "2.0", "id": message["id"], "result": answer})
        result: Json = message["result"]
        self.results.append(result)
        return result

    def shell(self, command: str) -> Json:
        return self.request("tools/call", {"name": "shell", "arguments": {"command": command}})

    def everything_seen(self) -> str:
        return json.dumps([self.questions, self.results])


@contextmanager
def person_at(user: Scratch, scope: str | None = None) -> Iterator[Person]:
    """Serves the config that is found in the project."""
    with user.talk_to([*user.wrapper, user.binary, "--mcp-server"]) as conversation:
        yield Person(conversation, scope)
