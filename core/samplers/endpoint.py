"""Sampling from OpenAI-compatible servers, such as `vllm serve`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.problem import Message
from verl_arena.sampling import Completion, Sampling
from verl_arena.settings import EndpointSettings
from verl_arena.text.chat import Chat
from verl_arena.utils.json_client import JsonClient

_TIMEOUT_SECONDS = 1800


class EndpointSampler:
    """Prompts go as token ids, so the server sees exactly what training did. Answers come without log-probs."""

    def __init__(self, url: str, models: Mapping[str, str], chat: Chat, api_key: str | None = None) -> None:
        """`models` gives the server's name for each policy."""
        self._url = url.rstrip("/")
        self._models = models
        self._chat = chat
        self._client = JsonClient(url, "--endpoint", _TIMEOUT_SECONDS, api_key)

    async def check(self) -> None:
        """Some servers answer for any model name, which would pass the base off as a policy."""
        served = await self._client.request(f"{self._url}/models", lambda reply: [m["id"] for m in reply["data"]])
        for policy, name in self._models.items():
            if name not in served:
                raise ArenaError(f"{self._url} serves {served}, and the policy {policy!r} should be there as {name!r}.")

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        body: dict[str, Any] = {
            "model": self._models[policy],
            "prompt": list(prompt_ids),
            "max_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": seed,
            # The rest are vLLM's. A top_k left out would be taken from the model's own defaults.
            "top_k": sampling.top_k,
            "return_token_ids": True,
        }
        if sampling.stop:
            body |= {"stop": list(sampling.stop), "include_stop_str_in_output": True}
        if sampling.allowed:
            body["logit_bias"] = {str(token): 100 for token in sampling.allowed}

        def read(reply: Any) -> Completion:
            choice = reply["choices"][0]
            ids = choice.get("token_ids") or self._chat.encode_text(choice["text"])
            return Completion(ids, [], truncated=choice.get("finish_reason") == "length")

        return await self._client.request(f"{self._url}/completions", read, body)

    async def close(self) -> None:
        await self._client.close()


class ChatEndpoint:
    """Another model in a frozen role. It gets messages, since its tokenizer is not ours."""

    def __init__(self, settings: EndpointSettings, key: str) -> None:
        api_key = os.environ.get(settings.api_key_env or "")
        if settings.api_key_env and not api_key:
            raise ArenaError(f"{key}.api_key_env: {settings.api_key_env} is not set.")
        self._url, self._model = settings.url.rstrip("/") + "/chat/completions", settings.model
        self._client = JsonClient(settings.url, f"{key}.url", _TIMEOUT_SECONDS, api_key)

    async def answer(self, messages: Sequence[Message], sampling: Sampling, seed: int) -> tuple[str, bool]:
        """The text, and whether it ran into its token limit."""
        body = {"model": self._model, "messages": list(messages), "seed": seed % 2**31}
        body |= {name: getattr(sampling, name) for name in ("max_tokens", "temperature", "top_p", "stop")}

        def read(reply: Any) -> tuple[str, bool]:
            choice = reply["choices"][0]
            return str(choice["message"]["content"] or ""), choice.get("finish_reason") == "length"

        return await self._client.request(self._url, read, {name: value for name, value in body.items() if value != ()})

    async def close(self) -> None:
        await self._client.close()
