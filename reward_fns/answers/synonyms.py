"""One spelling for each symbol that LaTeX and Unicode can write in several ways."""

import re

from pylatexenc.latexencode import get_builtin_uni2latex_dict

_COMMANDS = {
    r"\le": "leq leqq leqslant",
    r"\ge": "geq geqq geqslant",
    r"\neq": "ne",
    "<": "lt",
    ">": "gt",
    r"\frac": "dfrac tfrac cfrac nicefrac sfrac",
    r"\binom": "dbinom tbinom",
    r"\emptyset": "varnothing empty",
    r"\infty": "infin",
    r"\epsilon": "varepsilon",
    r"\theta": "vartheta",
    r"\phi": "varphi",
    r"\rho": "varrho",
    r"\{": "lbrace",
    r"\}": "rbrace",
    "(": "langle lparen",
    ")": "rangle rparen",
    "[": "lbrack",
    "]": "rbrack",
    "|": "vert lvert rvert",
    r"\|": "Vert lVert rVert",
    r"\cdot": "ast cdotp",
    r"\ldots": "dots cdots dotsb dotsc",
    r"\to": "rightarrow longrightarrow",
    r"\Rightarrow": "implies Longrightarrow",
    r"\Leftrightarrow": "iff Longleftrightarrow",
    r"\land": "wedge",
    r"\lor": "vee",
    r"\neg": "lnot",
    r"\perp": "bot",
    r"\setminus": "smallsetminus backslash",
    r"\overline": "bar",
    r"\vec": "overrightarrow",
    r"\hat": "widehat",
    r"\tilde": "widetilde",
    r"\mathbb": "Bbb",
    r"\mathbb{R}": "R Reals",
    r"^\circ": "degree textdegree",
    r"\log_{10}": "lg",
    r"\tan": "tg",
    r"\cot": "ctg",
    r"\csc": "cosec",
    "": "big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr displaystyle textstyle limits",
}
_STANDARD = {name: standard for standard, names in _COMMANDS.items() for name in names.split()}
_COMMAND = re.compile(r"\\\\|\\([a-zA-Z]+)")
_UNICODE = {
    point: f"{found[1]} "
    for point, latex in get_builtin_uni2latex_dict().items()
    # A root sign needs its argument, which `as_latex` finds.
    if (found := re.fullmatch(r"\\ensuremath\{(.+)\}", latex)) and chr(point) != "√"
} | str.maketrans({"°": r"^\circ ", "…": r"\ldots ", "\N{PRIME}": "'", "→": r"\to ", "⟨": "(", "⟩": ")"})
_FUNCTIONS = "(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|ln|log|exp|min|max|gcd"
_FORMS = (
    (rf"\\(?:operatorname|mathrm|text) ?\{{({_FUNCTIONS})\}}", r"\\\1 "),
    (r"\\(?:mathrm|text) ?\{([ei])\}", r" \1"),
    (r"\\mathbb ([A-Z])", r"\\mathbb{\1}"),
    (r"\\overline ?(\w)", r"\\overline{\1}"),
    (r"\{([^{}]+)\\over(?![a-z])([^{}]+)\}|^([^{}]+)\\over(?![a-z])([^{}]+)$", r"\\frac{\1\3}{\2\4}"),
    (r"\{([^{}]+)\\choose([^{}]+)\}|^([^{}]+)\\choose([^{}]+)$", r"\\binom{\1\3}{\2\4}"),
    (r"\^\{\\circ\}", r"^\\circ "),
    (r"\^\{\\prime\}|\^\\prime", "'"),
    (r"\\\{ *\\\}", r"\\emptyset "),
    (r"\\not ?=", r"\\neq "),
    (r"\.\.\.", r"\\ldots "),
)


def standard_symbols(text: str) -> str:
    """Return the text with each symbol in its standard spelling, such as `\\le` for `\\leqslant`."""
    text = _COMMAND.sub(_standard_command, text.translate(_UNICODE))
    for pattern, replacement in _FORMS:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split())


def _standard_command(command: re.Match[str]) -> str:
    return _STANDARD.get(command[1], command[0])
