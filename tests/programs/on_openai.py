"""A solver with a tool, and two checks of its answer at once. The network loses the first response."""

import sys
from concurrent.futures import ThreadPoolExecutor
from json import loads

import httpx2
from openai import OpenAI

DOUBLE = {"name": "double", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}


class Lossy(httpx2.HTTPTransport):
    has_lost = False

    def handle_request(self, request):
        response = super().handle_request(request)
        if not self.has_lost:
            self.has_lost = True
            response.close()
            raise httpx2.ReadTimeout("lost")
        return response


client = OpenAI(http_client=httpx2.Client(transport=Lossy()))
messages = [{"role": "system", "content": "You solve."}, {"role": "user", "content": sys.stdin.read()}]
for _ in range(2):
    tools = [{"type": "function", "function": DOUBLE}]
    draft = client.chat.completions.create(model="solver", messages=messages, tools=tools).choices[0].message
    if not draft.tool_calls:
        break
    messages.append(draft)
    for call in draft.tool_calls:
        doubled = str(loads(call.function.arguments).get("n")) * 2
        messages.append({"role": "tool", "tool_call_id": call.id, "content": doubled})


def check(question):
    asking = [{"role": "system", "content": "You check."}, {"role": "user", "content": f"{question} {draft.content}"}]
    stream = client.chat.completions.create(model="checker", messages=asking, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


with ThreadPoolExecutor() as pool:
    print(*pool.map(check, ["Right?", "Wrong?"]))
