"""Chat templates of our own that show tools and calls in the forms of well-known families."""

import functools

from verl_arena.tools.testing import byte_tokenizer

_MACROS = (
    "{% macro plain(value) %}{{ value if value is string else value | tojson }}{% endmacro %}"
    "{% macro gemma(value) %}"
    '{% if value is string %}<|"|>{{ value }}<|"|>'
    "{% elif value is mapping %}{{ '{' }}{% for name, item in value.items() %}"
    "{{ name }}:{{ gemma(item) }}{{ '' if loop.last else ',' }}{% endfor %}}"
    "{% elif value is sequence %}[{% for item in value %}{{ gemma(item) }}{{ '' if loop.last else ',' }}{% endfor %}]"
    "{% else %}{{ value | tojson }}{% endif %}{% endmacro %}"
)
_TEMPLATE = (
    "{% if tools %}<|system|>{% for tool in tools %}{{ tool.function | tojson }}{% endfor %}<|end|>{% endif %}"
    "{% for message in messages %}"
    "{% if message.role == 'tool' %}<|user|><tool_response>{{ message.content }}</tool_response><|end|>\n"
    "{% else %}<|{{ message.role }}|>{{ message.content }}"
    "{% for call in message.tool_calls or [] %}{% set own = call.function %}CALL{% endfor %}<|end|>{{ '\\n' }}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_EACH = "{% for name, value in own.arguments.items() %}"
_CALLS = {
    "hermes": """<tool_call>{"name": "{{ own.name }}", "arguments": {{ own.arguments | tojson }}}</tool_call>""",
    # This one writes lists, truth values and None as Python does.
    "xml": (
        "<tool_call>\n<function={{ own.name }}>\n" + _EACH + "<parameter={{ name }}>\n{{ value }}\n</parameter>\n"
        "{% endfor %}</function>\n</tool_call>"
    ),
    "glm": (
        "<tool_call>{{ own.name }}" + _EACH + "<arg_key>{{ name }}</arg_key>\n<arg_value>{{ plain(value) }}</arg_value>"
        "{% endfor %}</tool_call>"
    ),
    "seed": (
        "<seed:tool_call><function={{ own.name }}>" + _EACH + "<parameter={{ name }}>{{ plain(value) }}</parameter>\n"
        "{% endfor %}</function></seed:tool_call>"
    ),
    "minimax": (
        '<minimax:tool_call><invoke name="{{ own.name }}">' + _EACH + '<parameter name="{{ name }}">{{ plain(value) }}'
        "</parameter>{% endfor %}</invoke></minimax:tool_call>"
    ),
    "deepseek": (
        '<｜DSML｜tool_calls><｜DSML｜invoke name="{{ own.name }}">' + _EACH + '<｜DSML｜parameter name="{{ name }}" '
        'string="{{ (value is string) | tojson }}">{{ plain(value) }}</｜DSML｜parameter>{% endfor %}'
        "</｜DSML｜invoke></｜DSML｜tool_calls>"
    ),
    "kimi": (
        "<|tool_calls_section_begin|><|tool_call_begin|>{{ call.id or 'functions.' + own.name + ':0' }}"
        "<|tool_call_argument_begin|>{{ own.arguments | tojson }}<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "gemma": "<|tool_call>call:{{ own.name }}{{ gemma(own.arguments) }}<tool_call|>",
    "one bare object": (
        "{% if loop.index > 1 %}{{ raise_exception('one call only') }}{% endif %}"
        """{"name": "{{ own.name }}", "parameters": {{ own.arguments | tojson }}}"""
    ),
    "unknown": "{{ own.name }}({{ own.arguments | tojson }})",
}
_HARMONY = (
    "{% if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}"
    "{% for message in messages %}{% if message.tool_calls %}{% set own = message.tool_calls[0].function %}"
    "<|start|>assistant to=functions.{{ own.name }}<|channel|>commentary json<|message|>"
    "{{ own.arguments | tojson }}<|call|>"
    "{% elif message.role == 'tool' %}"
    "<|start|>functions.{{ message.name }} to=assistant<|channel|>commentary<|message|>{{ message.content }}<|end|>"
    "{% else %}<|start|>{{ message.role }}{{ '<|channel|>final' if message.role == 'assistant' }}<|message|>"
    "{{ message.content }}<|end|>{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
_CONTROLS = {
    "gemma": ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"],
    "harmony": ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|call|>", "<|return|>"],
}
FORMS = ("hermes", "xml", "one bare object")
ALL_FORMS = (*FORMS, "glm", "seed", "minimax", "deepseek", "kimi", "gemma", "harmony")


def template(form):
    return _HARMONY if form == "harmony" else _MACROS + _TEMPLATE.replace("CALL", _CALLS[form])


def tokenizer_for(form):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(_CONTROLS.get(form, []), special_tokens=True)
    tokenizer.chat_template = template(form)
    return tokenizer


_shared_tokenizer = functools.cache(tokenizer_for)


def written(form, name, /, **arguments):
    """A call as such a model writes it, with its end token."""
    call = {"function": {"name": name, "arguments": arguments}}
    text = _shared_tokenizer(form).apply_chat_template(
        [{"role": "assistant", "content": "", "tool_calls": [call]}], tokenize=False
    )
    return text.removeprefix("<|assistant|>").removeprefix("<|start|>assistant").rstrip()
