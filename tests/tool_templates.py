"""Chat templates of our own that show tools and calls in the forms of well-known families."""

from verl_arena.tools.testing import byte_tokenizer

_TEMPLATE = (
    "{% if tools %}<|system|>{% for tool in tools %}{{ tool.function | tojson }}{% endfor %}<|end|>{% endif %}"
    "{% for message in messages %}"
    "{% if message.role == 'tool' %}<|user|><tool_response>{{ message.content }}</tool_response><|end|>\n"
    "{% else %}<|{{ message.role }}|>{{ message.content }}"
    "{% for call in message.tool_calls or [] %}{% set own = call.function %}CALL{% endfor %}<|end|>{{ '\\n' }}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_CALLS = {
    "hermes": """<tool_call>{"name": "{{ own.name }}", "arguments": {{ own.arguments | tojson }}}</tool_call>""",
    "xml": (
        "<tool_call><function={{ own.name }}>{% for name, value in own.arguments.items() %}"
        "<parameter={{ name }}>{{ value }}</parameter>{% endfor %}</function></tool_call>"
    ),
    "one bare object": (
        "{% if loop.index > 1 %}{{ raise_exception('one call only') }}{% endif %}"
        """{"name": "{{ own.name }}", "parameters": {{ own.arguments | tojson }}}"""
    ),
    "unknown": "{{ own.name }}({{ own.arguments | tojson }})",
}
FORMS = ("hermes", "xml", "one bare object")


def template(form):
    return _TEMPLATE.replace("CALL", _CALLS[form])


def tokenizer_for(form):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = template(form)
    return tokenizer


def written(form, name, **arguments):
    """A call as such a model writes it, with its end token."""
    call = {"function": {"name": name, "arguments": arguments}}
    text = tokenizer_for(form).apply_chat_template(
        [{"role": "assistant", "content": "", "tool_calls": [call]}], tokenize=False
    )
    return text.removeprefix("<|assistant|>").rstrip()
