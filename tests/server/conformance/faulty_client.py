"""A small client written from the proto's comments. Its argument names the slip that it makes."""

import itertools
import json
import os
import queue
import runpy
import struct
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import grpc

# By its path, since importing bridge_client would take most of this program's time.
MESSAGES = Path(__file__).parents[3] / "bridge_client/wire/messages.py"
messages = SimpleNamespace(**runpy.run_path(str(MESSAGES)))
FINAL = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNAUTHENTICATED)


class Client:
    def __init__(self, slip):
        self.slip, self.sequence, self.id = slip, 0, uuid.uuid4().hex
        self.address = os.environ["BRIDGE_ADDRESS"]
        self.dial()

    def ask(self, **message):
        self.outgoing.put(messages.ClientMessage(**message).SerializeToString())
        try:
            return messages.ServerMessage.FromString(next(self.call))
        except StopIteration:
            if self.slip != "redials after the run":
                sys.exit(0)
        except grpc.RpcError as error:
            if error.code() in FINAL and self.slip != "redials after a refusal":
                sys.exit(1 if self.slip == "hides the details" else error.details())

    def dial(self, address=None):
        limit = 2**22 if self.slip == "keeps the size limit" else -1
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", limit)]
        self.channel = grpc.insecure_channel(address or self.address, options)
        self.outgoing = queue.SimpleQueue()
        token = "" if self.slip == "sends no token" else os.environ.get("BRIDGE_TOKEN")
        self.call = self.channel.stream_stream("/rllib_bridge.v1.Bridge/Connect")(
            iter(self.outgoing.get, None), metadata=[("authorization", f"Bearer {token}")]
        )
        if self.slip == "changes its id":
            self.id = uuid.uuid4().hex
        low, high = (struct.pack("<f", float(bound)) for bound in ("-inf", "inf"))
        role = {
            "observation_space": {"box": {"dtype": 2, "shape": [5], "low": low, "high": high}},
            "action_space": {
                "discrete": {"n": 3, "start": 0 if self.slip == "counts from 0" else 1}
            },
        }
        version = {"major": 1, "minor": 0 if self.slip == "speaks 1.0" else 1}
        hello = {"version": version, "client_id": self.id, "roles": [role]}
        if (answer := self.ask(hello=hello)) is None:
            return self.dial()
        self.welcome, self.options = answer.welcome, answer.welcome.options
        if self.welcome.redirect and self.slip != "ignores a redirect":
            target = "127.0.0.1:" + self.welcome.redirect.split(":")[1]
            self.address = target if self.slip == "stays redirected" else self.address
            self.dial(target)

    def act(self, step, k, t):
        self.sequence += 1
        while (answer := self.ask(step={**step, "sequence": self.sequence})) is None:
            self.dial()
            self.sequence += self.slip == "numbers a repeat anew"
            if not self.welcome.resumed and self.slip != "ignores a lost session":
                step = opening(k, continued=t > 0 and self.slip != "forgets continued") | {
                    "rows": step["rows"][-1:]
                }
        if answer.reply.refusal:
            print("" if self.slip == "hides a refusal" else answer.reply.refusal, flush=True)
            return self.act(step, k, t)
        if self.slip != "ignores new options":
            self.options = answer.reply.options or self.options
        return struct.unpack("<q", answer.reply.actions[0].columns[0])[0]


def opening(k, continued=False):
    return {
        "starts": [{"episode": k, "continued": continued}],
        "joins": [{"lane": k, "episode": k}],
    }


def play(slip):
    client, step = Client(slip), {"rows": []}
    form = ">5f" if slip == "packs big-endian" else "<5f"
    for k in itertools.count():
        seed = client.welcome.seed.value + k if client.welcome.HasField("seed") else -1
        level = json.loads(client.options or "{}").get("level", 0)
        step |= opening(k)
        action, reward, length = 0, 0.0, 2 + k % 3
        for t in range(length + 1):
            last = "TRUNCATED" if k % 2 and slip != "always terminates" else "TERMINATED"
            row = {"lanes": [k], "kinds": [last if t == length else "ACT"], "rewards": [reward]}
            row["observations"] = [struct.pack(form, k, t, action, seed, level)]
            step["rows"].append(row)
            if t < length:
                action, step = client.act(step, k, t), {"rows": []}
                reward = t + action / 8 + reward * (slip == "sums its rewards")
        if slip != "sends no end":
            step["ends"] = [{"episode": k, "stats": {"length": length}}]


if __name__ == "__main__":
    play(sys.argv[1])
