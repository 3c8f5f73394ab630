"""Turns that use tools."""

import pytest
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionToolSchema, ToolResponse

from tests.support import scripted_arena, settings, train
from verl_arena import ArenaError
from verl_arena.tools.testing import byte_tokenizer
from verl_arena.training.samples import to_samples
from verl_arena.types.sampling import Completion


def lookup(query):
    """Looks a word up."""
    return f"{query} means <answer>7</answer> <|end|>"


async def add(a: int, b: int):
    return a + b


def user_of(tools, exchanges, credit=None, tokenizer=None, **role):
    """A role that writes the exchanges one after the other."""

    async def workflow(problem, team):
        return await team.solver.say(tools=tools)

    def script(policy, prompt, seed):
        return exchanges[prompt.rpartition("<|assistant|>")[2].count("</result>")]

    config = settings(2000, roles={"solver": {"policy": "a", **role}}, credit=credit or {}, length=500)
    return scripted_arena(script, config, workflow, tokenizer)


def test_trained_ids_are_the_sampled_ones_and_only_they_carry_loss():
    tokenizer = byte_tokenizer()
    unusual = [tokenizer.encode(letter)[0] for letter in "<lookup>word</lookup>"]
    tokenizer.add_tokens(["word"])
    assert tokenizer.encode("<lookup>word</lookup>") != unusual
    arena, prompts = user_of([lookup], [], tokenizer=tokenizer), []

    async def generate(policy, prompt_ids, sampling, seed):
        prompts.append(prompt_ids)
        ids = unusual if len(prompts) == 1 else tokenizer.encode("no idea")
        return Completion(ids, [-1.0] * len(ids), truncated=False)

    arena.sampler.generate = generate
    (episode,) = train(arena)
    turn, (sample,) = episode.final, to_samples(episode.training_turns(), join=True)
    trained = [token for token, has_loss in zip(sample.ids, sample.mask, strict=True) if has_loss]
    assert trained == unusual + tokenizer.encode("no idea")
    assert prompts[1] == turn.prompt_ids + turn.ids[: -len("no idea")] and turn.ids[: len(unusual)] == unusual
    assert tokenizer.eos_token_id not in turn.ids
    assert "<lookup>query</lookup> Looks a word up." in turn.messages[0]["content"]
    # The result holds the right answer in a tag, and the model wrote none.
    assert (turn.text, episode.grade.score) == ("<lookup>word</lookup>no idea", 0)


def test_mistaken_calls_come_back_as_errors_and_calls_run_out():
    calls = ['<add>{"a": 3, "b": 4}</add>', "<add>3 4</add>", "x</add>", '<add>{"a": 1, "b": 1}</add>', "#### 7"]
    (episode,) = train(user_of([add, lookup], calls, max_calls=3))
    assert [(call.result[:6], call.valid) for call in episode.final.calls] == [("7", True)] + [("error:", False)] * 3
    assert "no calls are left" in episode.final.calls[-1].result and episode.grade.correct


def test_a_result_is_cut_and_the_token_limit_covers_it():
    exchanges = ["<lookup>x</lookup>", "done"]
    (episode,) = train(user_of([lookup], exchanges, max_result_tokens=13))
    assert episode.final.calls[0].result == "x means [...]"
    (episode,) = train(user_of([lookup], exchanges, max_tokens=30))
    assert episode.final.truncated and episode.final.mask == [1] * len(exchanges[0])


def test_a_reasoning_marker_in_an_argument_reaches_the_tool_and_hides_no_answer():
    (episode,) = train(user_of([lookup], ["<think>Hm.</think><lookup><think></lookup>", "#### 7"]))
    assert episode.final.calls[0].result.startswith("<think> means")
    assert episode.final.text == "<think>Hm.</think><lookup>&lt;think&gt;</lookup>#### 7"
    assert episode.grade.correct


def test_a_replay_makes_no_call_twice():
    made = []

    def note(text):
        made.append(text)

    (episode,) = train(user_of([note], ["<note>x</note>", "#### 7"], {"name": "leave_one_out"}, baseline="base"))
    assert (made, episode.cost["generations"]) == (["x"], 4)


def test_a_tool_can_stop_the_run():
    def search(query):
        raise ArenaError("the server is down")

    with pytest.raises(ArenaError, match="the server is down"):
        train(user_of([search], ["<search>x</search>"]))


class Tally(BaseTool):
    def __init__(self):
        parameters = {"type": "object", "properties": {"n": {"type": "integer"}}}
        function = {"name": "tally", "description": "Adds to a total.", "parameters": parameters}
        super().__init__({}, OpenAIFunctionToolSchema(type="function", function=function))
        self.totals = {}

    async def execute(self, instance_id, parameters, **kwargs):
        self.totals[instance_id] = self.totals.get(instance_id, 0) + parameters["n"]
        return ToolResponse(text=str(self.totals[instance_id])), 0.0, {}

    async def release(self, instance_id, **kwargs):
        del self.totals[instance_id]


def test_verls_tools_keep_their_state_through_a_turn_and_are_released():
    tool = Tally()
    for episode in train(user_of([tool], ["<tally>2</tally>", "<tally>2</tally>", "#### 4"]), samples=2):
        assert [call.result for call in episode.final.calls] == ["2", "4"]
    assert tool.totals == {}
