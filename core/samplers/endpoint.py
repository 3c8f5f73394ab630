"""Sampling from OpenAI-compatible servers, such as `vllm serve`."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from verl_arena.errors import ArenaError, PromptRefused
from verl_arena.samplers.replies import Reply, matched_stop, read_reply
from verl_arena.settings.arena import EndpointSettings
from verl_arena.text.chat import Chat
from verl_arena.types.sampling import Completion, Sampling, token_listener
from verl_arena.utils.notices import notice
from verl_arena.utils.retry import AT_THE_START, waiting
from verl_arena.utils.secrets import masked
from verl_arena.utils.variables import read_variable

_TIMEOUT_SECONDS = 1800
# vLLM takes whatever is left out from the model's generation_config.json, and training does not.
_NO_OTHER_SHAPING = {"repetition_penalty": 1.0, "min_p": 0.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_MAY_BE_REFUSED = ("temperature", "top_p", "seed", "stop")
_renamed_for: dict[tuple[str, str], dict[str, str | None]] = {}
"""By server and model: what it calls a field, or None for one that it refuses."""


class EndpointSampler:
    """A sampler that sends token ids, so that the server sees what training did. Answers come without log-probs."""

    def __init__(
        self, url: str, models: Mapping[str, str], chat_of: Callable[[str], Chat], api_key: str | None = None
    ) -> None:
        """`models` gives the server's name for each policy."""
        from verl_arena.utils.json_client import JsonClient

        self._url = url
        self._models = models
        self._chat_of = chat_of
        self._client = JsonClient(url, "--endpoint", _TIMEOUT_SECONDS, api_key)

    async def check(self) -> None:
        """Refuse a server that lacks a policy. Some answer for any model name, and would pass the base off as it."""
        with waiting(AT_THE_START):
            served = await self._client.request("/models", lambda reply: [model["id"] for model in reply["data"]])
        for policy, name in self._models.items():
            if name not in served:
                shown = masked(self._url)
                raise ArenaError(f"{shown} serves {served}, and the policy {policy!r} should be there as {name!r}.")

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        body: dict[str, Any] = {
            "model": self._models[policy],
            "prompt": list(prompt_ids),
            "max_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": seed,
            # The rest are vLLM's.
            "top_k": sampling.top_k,
            "return_token_ids": True,
            # A stop string, a call or a reasoning marker may be made of them.
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            **_NO_OTHER_SHAPING,
        }
        if sampling.stop:
            body |= {"stop": list(sampling.stop), "include_stop_str_in_output": True}
        if sampling.allowed:
            body["logit_bias"] = {str(token): 100 for token in sampling.allowed}

        def read(reply: Any) -> Completion:
            choice = reply["choices"][0]
            ids = choice.get("token_ids") or self._encoded(policy, choice["text"], choice, sampling)
            return Completion(ids, [], truncated=choice.get("finish_reason") == "length")

        if listener := token_listener.get():
            return await self._streamed(policy, body | {"stream": True}, sampling, listener)
        return await self._client.request("/completions", read, body)

    async def logprobs(self, policy: str, prompt_ids: Sequence[int], ids: Sequence[int]) -> list[float]:
        """Only vLLM has `prompt_logprobs`."""
        body = {"model": self._models[policy], "prompt": [*prompt_ids, *ids], "max_tokens": 1, "prompt_logprobs": 0}

        def read(reply: Any) -> list[float]:
            scored = reply["choices"][0]["prompt_logprobs"][len(prompt_ids) :]
            return [top[str(token)]["logprob"] for token, top in zip(ids, scored, strict=True)]

        return await self._client.request("/completions", read, body)

    def _encoded(self, policy: str, text: str, choice: Mapping[str, Any], sampling: Sampling) -> list[int]:
        """Return the ids of an answer that came as text, with its control tokens and the stop string that ended it."""
        stop = matched_stop(choice, sampling.stop) or ""
        return self._chat_of(policy).tokenizer.encode(text.removesuffix(stop) + stop, add_special_tokens=False)

    async def _streamed(
        self, policy: str, body: dict[str, Any], sampling: Sampling, listener: Callable[[list[int]], None]
    ) -> Completion:
        ids: list[int] = []
        text, finish, gives_ids = "", None, False
        async for event in self._client.events("/completions", body):
            for choice in event.get("choices") or ():
                text += choice.get("text") or ""
                if choice.get("token_ids"):
                    ids, gives_ids = ids + choice["token_ids"], True
                elif text and not gives_ids:
                    ids = self._encoded(policy, text, choice, sampling)
                finish = choice.get("finish_reason") or finish
                listener(ids)
        if finish is None:
            raise ArenaError(f"The stream from {masked(self._url)} ended before its answer did.")
        return Completion(ids, [], truncated=finish == "length")

    async def close(self) -> None:
        await self._client.close()


class ChatEndpoint:
    """A model on another server, in a frozen role. It gets messages, since its tokenizer is not ours."""

    def __init__(self, settings: EndpointSettings, key: str) -> None:
        from verl_arena.utils.json_client import JsonClient

        api_key = read_variable(settings.api_key_env, f"{key}.api_key_env")
        self._client = JsonClient(settings.url, f"{key}.url", settings.timeout, api_key)
        self._model = settings.model
        self._renamed = _renamed_for.setdefault((settings.url, settings.model), {})

    async def reply(self, messages: Sequence[Any], sampling: Sampling, seed: int, tools: Sequence[Any] = ()) -> Reply:
        usual = {"model": self._model, "messages": list(messages), "seed": seed % 2**31, "tools": tuple(tools)}
        usual |= {name: getattr(sampling, name) for name in ("max_tokens", "temperature", "top_p", "stop")}
        while True:
            renamed = {self._renamed.get(name, name): value for name, value in usual.items() if value != ()}
            body = {name: value for name, value in renamed.items() if name}
            read = functools.partial(read_reply, stops=sampling.stop if "stop" in body else ())
            try:
                reply = await self._client.request("/chat/completions", read, body)
            except PromptRefused as refusal:
                if self._learn_from(str(refusal), body):
                    continue
                raise
            if not reply.may_lack_stop:
                return reply.up_to(sampling.stop)
            # Only the whole answer shows which stop string is in it, so from now on this server's are cut here.
            self._renamed["stop"] = None

    def _learn_from(self, refusal: str, body: Mapping[str, Any]) -> bool:
        """Rename or drop a field that the server has refused, as reasoning models do. Tell whether there was one."""
        if "max_tokens" in body and "max_completion_tokens" in refusal:
            self._renamed["max_tokens"] = "max_completion_tokens"
            return True
        for name in (name for name in _MAY_BE_REFUSED if name in body):
            if re.search(rf"\b{name}\b", refusal) and re.search("unsupported|not support", refusal, re.I):
                if name not in self._renamed and name != "stop":
                    notice(f"{self._model} does not accept {name}, so requests are sent without it.")
                self._renamed[name] = None
                return True
        return False

    async def close(self) -> None:
        await self._client.close()
