"""The data sources that verl has scorers for. A test holds this table to verl's code."""

_NUMINA = "aops_forum synthetic_math amc_aime synthetic_amc cn_k12 olympiads"
_SEARCH_R1 = "nq triviaqa popqa hotpotqa 2wikimultihopqa musique bamboogle"
SOURCES = {
    "math": (
        "openai/gsm8k",
        "lighteval/MATH",
        "DigitalLearningGmbH/MATH-lighteval",
        "HuggingFaceH4/MATH-500",
        "math",
        "math_dapo",
        "math_dapo_reasoning",
        "hiyouga/geometry3k",
        *(f"numina_{name}" for name in _NUMINA.split()),
    ),
    "code": ("codecontests", "apps", "codeforces", "taco"),
    "qa": tuple(f"searchR1_{name}" for name in _SEARCH_R1.split()),
}
"""By our built-in reward of the same kind."""


def kind_of(source: str) -> str | None:
    """Return the built-in reward for a source that verl knows, or None for any other."""
    if source.startswith("aime"):
        return "math"
    return next((kind for kind, sources in SOURCES.items() if source in sources), None)
