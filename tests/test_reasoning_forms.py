"""Each family's reasoning is kept apart from its answer."""

import pytest

from tests.support import scripted_arena, settings, train
from tests.tool_templates import tokenizer_for
from verl_arena import ArenaError, Problem, after_reasoning
from verl_arena.text.chat import Chat
from verl_arena.tools.testing import byte_tokenizer

ANALYSIS = "<|channel|>analysis<|message|>Cusco, or else Lima."
NEXT = "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>Lima<|return|>"
QUESTION = [{"role": "user", "content": "Which city?"}]


@pytest.mark.parametrize(
    ("sampled", "answer"),
    [
        (ANALYSIS + NEXT + FINAL, "Lima"),
        (FINAL, "Lima"),
        (ANALYSIS + NEXT + "<|channel|>commentary<|message|>Checking." + NEXT + FINAL, "Lima"),
        (ANALYSIS + NEXT + '<|channel|>final <|constrain|>json<|message|>"Lima"<|return|>', '"Lima"'),
        (ANALYSIS + "<|start|>assistant" + FINAL, "Lima"),
        (ANALYSIS + NEXT + "<|channel|>final<|message|>Li", "Li"),
        (ANALYSIS + NEXT + "<|channel|>fin", ""),
        (ANALYSIS + NEXT + ' to=functions.map<|channel|>commentary<|message|>{"city": "Lima"}<|call|>', ""),
        (ANALYSIS, None),
    ],
)
def test_only_gpt_osss_final_channel_is_its_answer(sampled, answer):
    tokenizer = tokenizer_for("harmony")
    assert after_reasoning(Chat(tokenizer).decode(tokenizer.encode(sampled))) == answer


def test_an_episode_of_gpt_oss_keeps_the_analysis_and_grades_the_answer():
    own = settings(reward={"name": "qa"}, length=200)
    arena = scripted_arena(lambda *_: ANALYSIS + NEXT + FINAL, own, tokenizer=tokenizer_for("harmony"))
    (episode,) = train(arena, Problem("Which city?", "Lima"))
    assert episode.final.text == "<think>Cusco, or else Lima.</think>Lima"
    assert episode.grade.correct


def test_a_verdict_of_gpt_oss_is_asked_for_in_its_final_channel():
    chat = Chat(tokenizer_for("harmony"))
    assert chat.tokenizer.decode(chat.encode(QUESTION, think=False)).endswith("assistant<|channel|>final<|message|>")
    assert chat.decode(chat.encode_text("Yes")) == "Yes"


def test_a_taught_answer_is_put_into_gpt_osss_channels():
    chat = Chat(tokenizer_for("harmony"))
    ids = [*chat.encode_answer("<think>Cusco, or else Lima.</think>Lima"), chat.end_id]
    assert ids == chat.tokenizer.encode(ANALYSIS + NEXT + FINAL)


def test_reasoning_in_an_unknown_form_is_refused_until_its_markers_are_named():
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<|to|>"], special_tokens=True)
    tokenizer.chat_template = (
        "{% for message in messages %}<|{{ message.role }}|>"
        "{% if message.thinking %}<|to|>self {{ message.thinking }}<|end|><|to|>user {% endif %}"
        "{{ message.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    with pytest.raises(ArenaError, match="arena.reasoning_markers"):
        Chat(tokenizer)
    chat = Chat(tokenizer, markers=("<|to|>self ", "<|end|><|to|>user "))
    assert (
        chat.decode(tokenizer.encode("<|to|>self Cusco?<|end|><|to|>user Lima<|end|>")) == "<think>Cusco?</think>Lima"
    )
