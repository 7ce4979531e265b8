"""The four model APIs that agent CLIs speak: reading a request and streaming one reply."""

import json
from uuid import uuid4

from tests.support.model_script import Call, Mcp, Say, Shell, Write

INPUT_TOKENS = 100
OUTPUT_TOKENS = 10


def _text(content):
    if isinstance(content, list):
        return "\n".join(block.get("text", "") for block in content)
    return content or ""


def _is_aside(text):
    """Claude Code's own remarks, but for those that the model must answer."""
    begins_turn = "Stop hook feedback:" in text or "<task-notification>" in text
    return text.startswith("<system-reminder>") and not begins_turn


def _among(tools, step):
    """The step as a call of whichever of these tools does it."""
    match step:
        case Shell(command):
            name = "bash" if "bash" in tools else "run_shell_command"
            return Call(name, {"command": command, "description": "A scripted command"})
        case Write(path, content):
            if "write_file" in tools:
                return Call("write_file", {"file_path": str(path), "content": content})
            if "create" in tools:
                return Call("create", {"path": str(path), "file_text": content})
            return Call("write", {"filePath": str(path), "content": content})
        case Mcp(tool, arguments, server):
            # Qwen Code offers these only through a search, but runs them by name.
            offered = (name for name in tools if server in name and name.endswith(tool))
            return Call(next(offered, f"mcp__{server}__{tool}"), arguments)
    return step


def _named(*events):
    return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)


class Messages:
    """Anthropic's API, as Claude Code uses it."""

    path = "/v1/messages"

    def entries(self, body):
        for message in body["messages"]:
            content = message["content"]
            for block in [{"type": "text", "text": content}] if type(content) is str else content:
                if block["type"] == "tool_use":
                    yield "call", block["name"]
                elif block["type"] == "tool_result":
                    yield "result", _text(block.get("content"))
                elif block["type"] == "text" and not _is_aside(block["text"]):
                    yield message["role"], block["text"]

    def native(self, step, body):
        match step:
            case Shell(command):
                return Call("Bash", {"command": command})
            case Write(path, content):
                return Call("Write", {"file_path": str(path), "content": content})
            case Mcp(tool, arguments, server):
                return Call(f"mcp__{server}__{tool}", arguments)
        return step

    def stream(self, step, model):
        if isinstance(step, Say):
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": step.text}
        else:
            block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": step.name}
            block["input"] = {}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant"}
        message |= {"model": model, "content": [], "stop_reason": None}
        message["usage"] = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        stop = {"stop_reason": "end_turn" if isinstance(step, Say) else "tool_use"}
        return _named(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
            {"type": "message_stop"},
        )


class Responses:
    """OpenAI's Responses API, as Codex uses it."""

    path = "/v1/responses"

    def entries(self, body):
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "message":
                yield item["role"], _text(item["content"])
            elif kind.endswith("_call"):
                yield "call", item.get("name", kind)
            elif kind.endswith("_output"):
                yield "result", _text(item.get("output"))

    def native(self, step, body):
        match step:
            case Shell(command):
                return Call("exec_command", {"cmd": command})
            case Write(path, content):
                added = "".join(f"+{line}\n" for line in content.splitlines())
                patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"

                return self.native(Shell(f"apply_patch <<'EOF'\n{patch}\nEOF\n"), body)
            case Mcp(tool, arguments, server):
                return Call(tool, arguments, namespace=f"mcp__{server}")
        return step

    def stream(self, step, model):
        if isinstance(step, Say):
            item = {"type": "message", "role": "assistant", "id": f"msg_{uuid4().hex}"}
            item["content"] = [{"type": "output_text", "text": step.text}]
        else:
            item = {"type": "function_call", "call_id": f"call_{uuid4().hex}", "name": step.name}
            item["arguments"] = json.dumps(step.arguments)
            if step.namespace:
                item["namespace"] = step.namespace
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        response = {"id": f"resp_{uuid4().hex}", "model": model}
        return _named(
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response | {"usage": usage}},
        )


class ChatCompletions:
    """OpenAI's older API, as OpenCode, Copilot CLI and Qwen Code use it."""

    path = "/v1/chat/completions"

    def entries(self, body):
        for message in body["messages"]:
            role = message["role"]
            if text := _text(message.get("content")):
                yield "result" if role == "tool" else role, text
            for call in message.get("tool_calls") or ():
                yield "call", call["function"]["name"]

    def native(self, step, body):
        return _among([tool["function"]["name"] for tool in body.get("tools", ())], step)

    def stream(self, step, model):
        if isinstance(step, Say):
            delta, reason = {"content": step.text}, "stop"
        else:
            function = {"name": step.name, "arguments": json.dumps(step.arguments)}
            call = {"index": 0, "id": f"call_{uuid4().hex}", "type": "function"}
            delta, reason = {"tool_calls": [call | {"function": function}]}, "tool_calls"
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        head = {"id": f"chatcmpl-{uuid4().hex}", "object": "chat.completion.chunk", "model": model}
        chunks = [
            {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
        ]
        lines = [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"]
        return "".join(f"data: {line}\n\n" for line in lines)


class GenerateContent:
    """Google's API, as Gemini CLI uses it. The model's name is in the path."""

    path = ":streamGenerateContent"

    def entries(self, body):
        for content in body["contents"]:
            role = "assistant" if content["role"] == "model" else "user"
            for part in content["parts"]:
                if "functionCall" in part:
                    yield "call", part["functionCall"]["name"]
                elif "functionResponse" in part:
                    yield "result", json.dumps(part["functionResponse"]["response"])
                elif part.get("text"):
                    yield role, part["text"]

    def native(self, step, body):
        groups = (group.get("functionDeclarations", ()) for group in body.get("tools", ()))
        return _among([tool["name"] for group in groups for tool in group], step)

    def stream(self, step, model):
        if isinstance(step, Say):
            part = {"text": step.text}
        else:
            part = {"functionCall": {"name": step.name, "args": step.arguments}}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
        usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
        return f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n"


PROTOCOLS = (Messages(), Responses(), ChatCompletions(), GenerateContent())
