"""An ACP agent that misbehaves on demand:  acp_agent.py FOLDER

A file in FOLDER picks a fault of its start, and the last word of a prompt that of a turn. It
appends every message that it gets to FOLDER/heard.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[-1])
KINDS = ("allow_always", "reject_always", "reject_once", "allow_once")


def has(name):
    return (FOLDER / name).exists()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline() or sys.exit()
    with (FOLDER / "heard").open("a") as heard:
        heard.write(line)
    return json.loads(line)


def update(session, kind, /, **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(session, text, **fields):
    update(session, "agent_message_chunk", content={"type": "text", "text": text}, **fields)


def ask(session, kinds):
    call = {"toolCallId": "1", "kind": "execute", "title": "Tidy", "rawInput": {"command": "rm x"}}
    options = [{"optionId": kind[::-1], "name": "Yes", "kind": kind} for kind in kinds]
    params = {"sessionId": session, "toolCall": call, "options": options}
    send(id="ask", method="session/request_permission", params=params)


def take_turn(session, word):
    match word:
        case "crash":
            subprocess.Popen(["sleep", "600"])  # It holds the output open.
            say(session, "So far")
            print("out of \x1b[31mmemory", file=sys.stderr, flush=True)
            os._exit(9)
        case "hang":
            while True:
                receive()
        case "noise":
            while True:
                print("loading")
        case "endless":
            while True:
                sys.stdout.write("x" * 65536)
        case "babble":
            while True:
                say(session, "la " * 30_000)
        case "malformed":
            print('A notice\n[1]\n{"jsonrpc": "2.0", "id": 999, "result": 1}')
            send(method="session/update", params={"sessionId": session, "update": 7})
            update(session, "tool_call", toolCallId=[], kind=3, status="failed", content=[None])
            update(session, "from_the_future")
            send(id="new", method="terminal/create", params={})
            say(session, f"\x1b]0;title\x07{receive()['error']['code']}")
        case "ask" | "forever":
            ask(session, KINDS if word == "ask" else KINDS[:2])
            while "result" not in (answer := receive()):
                pass
            say(session, answer["result"]["outcome"].get("optionId", "dellecnac")[::-1])
        case "withdraw":
            ask(session, KINDS)
            send(method="$/cancel_request", params={"requestId": "ask"})
            while not has("go"):
                time.sleep(0.02)
        case "count":
            say(session, "Counted", _meta={"usage": {"inputTokens": 7, "outputTokens": 2}})
    return {"stopReason": "end_turn"}


def answer(method, params, numbers):
    match method:
        case "initialize":
            abilities = {"sessionCapabilities": {"fork": {}} if has("forks") else {}}
            abilities["loadSession"] = not has("forgetful")
            return {"result": {"protocolVersion": 1 + has("newer"), "agentCapabilities": abilities}}
        case "session/new" if has("logged-out"):
            return {"error": {"code": -32000, "message": "Authentication required"}}
        case "session/fork" if has("full"):
            return {"error": {"code": -32603, "message": "The disk is full"}}
        case "session/new" | "session/fork":
            return {"result": {"sessionId": f"{os.getpid()}-{next(numbers)}"}}
        case "session/load":
            say(params["sessionId"], "A replayed message")
            return {"result": None}
    return {"result": take_turn(params["sessionId"], params["prompt"][0]["text"].split()[-1])}


if __name__ == "__main__":
    if has("broken"):
        sys.exit("unknown option --acp")
    numbers = itertools.count()
    while True:
        call = receive()
        if "id" in call and "method" in call and not has("mute"):
            send(id=call["id"], **answer(call["method"], call["params"], numbers))
