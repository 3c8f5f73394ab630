"""The ways in which models and data sets write one answer."""

import unicodedata

import pytest

from verl_arena import ArenaError
from verl_arena.reward_fns import math, qa

CITIES = {"options": {"A": "Rome", "B": "Paris", "C": "A. Smith's town", "D": "36"}}

SPELLINGS = [
    (r"3.2\times10^{-7}", "3.2e-7", 1),
    (r"3.2\times10^{-7}", "3.2e-8", 0),
    (r"3.2 \cdot 10^{5}", "320000", 1),
    ("3.2E+5", "3.2 x 10^5", 1),
    ("0.00000032", "3.2×10⁻⁷", 1),
    ("3.2e-7", "3.2*10**-7", 1),
    (r"(3.2\times10^{-7}, 1)", "(3.2e-7, 1)", 1),
    ("e^5-2", "exp(5)-2", 1),
    ("e^5-2", "exp(5-2)", 0),
    ("2e-1", "-1+2e", 1),
    (r"\ln 2", "ln(2)", 1),
    ("1024", "2^10", 1),
    (r"\sqrt{2}", "2^(1/2)", 1),
    (r"\sqrt{1+\sqrt{2}}", "sqrt(1+sqrt(2))", 1),
    (r"2\sqrt{3}\pi", "2√3π", 1),
    ("x^2+1", "x²+1", 1),
    ("25", "２５", 1),
]
LETTERS = [
    ("D", r"\textbf{(D)}\ 36", 1),
    ("36", r"\textbf{(D)}\ 36", 1),
    ("35", r"\textbf{(D)}\ 36", 0),
    ("C", r"\textbf{(D)}\ 36", 0),
    ("-0.5", r"\text{(B) }-\frac{1}{2}", 1),
    (r"\text{(D)}", "D: 36", 1),
    (r"\textbf{(D)}\ 36", "36", 1),
    (r"\textbf{(D)}\ 36", "D", 1),
    ("A", r"\text{A or C}", 0),
    ("C", r"A \text{ or } C", 0),
    ("A", "(A) 3, (C) 4", 0),
    ("4", "(A) 3, (C) 4", 0),
    ("A", "(A)(C)", 0),
    ("A, C", r"\text{C and A}", 1),
    ("A, C", "A", 0),
]
MIXED_NUMBERS = [
    ("-2.75", "-2 3/4", 1),
    ("-1.25", "-2 3/4", 0),
    ("-2.75", r"-2\frac{3}{4}", 1),
    ("2.75", "2¾", 1),
    (r"\frac{1}{3}", r"33\frac{1}{3}\%", 1),
    (r"33\frac13\%", "33 1/3%", 1),
    ("x = -2.75", "x = -2 3/4", 1),
    ("x = -1.25", "x = -2 3/4", 0),
    ("(1.5, -2.25)", r"(1 1/2, -2\frac{1}{4})", 1),
    ("5.75", "23/4", 1),
]
UNION = r"(-\infty, 1) \cup (4, \infty)"
REGIONS = [
    (UNION, r"x<1 \text{ or } x>4", 1),
    (r"x > 4 \text{ or } x < 1", UNION, 1),
    (UNION, r"x\le 1 \text{ or } x>4", 0),
    (UNION, r"x<1 \text{ and } x>4", 0),
    (UNION, r"x<1 \text{ or } y>4", 0),
    (UNION, r"\{x \mid x<1 \text{ or } x>4\}", 1),
    (UNION, "(-inf, 1) U (4, inf)", 1),
    ("[0.5, 2)", r"\left\{ x \in \mathbb{R} : \frac12 \leq x < 2 \right\}", 1),
    ("[1, 2)", r"\{x | 1 < x < 2\}", 0),
    (r"(-\infty, 3) \cup (3, \infty)", r"x \neq 3", 1),
    (r"x \neq 3", r"\mathbb{R} \setminus \{3\}", 1),
    ("(3,8)", r"\{3,8\}", 0),
    (r"\{3,8\}", "[3, 8]", 0),
    (r"\{3,8\}", "8, 3", 1),
]
UNITS = [
    ("21", "21°C", 1),
    ("21", r"21^\circ\text{C}", 1),
    ("21", "21元", 1),
    ("21", r"21\text{ 元}", 1),
    ("21", "21万元", 0),
    ("21°C", r"21^{\circ}\mathrm{F}", 0),
    ("21°C", "21 degrees Celsius", 1),
    (r"18\text{ cm}", r"18\text{ km}", 0),
    (r"18\text{ cm}", "18 centimetres", 1),
    (r"18\text{ cm}^2", r"18\text{ cm}", 0),
    (r"18\text{ cm}^2", "18 square centimeters", 1),
    ("18 mph", "18 miles per hour", 1),
    ("18 km/h", r"18\,\text{m/s}", 0),
    (r"\sqrt{2}\text{ km}", r"\sqrt{2}\text{ cm}", 0),
    (r"\$5", "5 cents", 0),
    (r"\$5", "5 dollars per day", 1),
    ("18千米", "18 km", 1),
    ("72 clips", "72 paper clips", 1),
]


@pytest.mark.parametrize(("gold", "answer", "score"), [*SPELLINGS, *LETTERS, *MIXED_NUMBERS, *REGIONS, *UNITS])
def test_a_boxed_answer(gold, answer, score):
    result = math.compute_score("", rf"So \boxed{{{answer}}}.", gold)
    assert (result["score"], result["timeout"]) == (score, 0)


@pytest.mark.parametrize(
    ("response", "gold", "score"),
    [
        (r"The roots are \boxed{2} and \boxed{9}.", "2, 9", 1),
        (r"So $x_1 = \boxed{9}$ or $x_2 = \boxed{2}$.", "2, 9", 1),
        ("\\[\\boxed{2}\\]\n\nand\n\n\\[\\boxed{9}\\]", "2, 9", 1),
        (r"\boxed{1}, \boxed{2}, and \boxed{9}", "2, 9", 0),
        (r"\boxed{x<1} or \boxed{x>4}", UNION, 1),
        (r"\boxed{2} or \boxed{9}", "9", 0),
        (r"\boxed{2} or perhaps \boxed{9}", "9", 0),
        (r"\boxed{2} and \boxed{9}", "9", 0),
        (r"\boxed{A} or \boxed{C}", "C", 0),
        (r"\boxed{0.5} or \boxed{\frac12}", "1/2", 1),
        (r"The width is \boxed{2} and the area is \boxed{9}.", "9", 1),
        (r"It is \boxed{2}. No, it is \boxed{9}.", "2, 9", 0),
        (r"\boxed{9}", r"The roots are $\boxed{2}$ and $\boxed{9}$.", 0),
    ],
)
def test_several_boxes_in_one_statement_are_one_answer(response, gold, score):
    assert math.compute_score("", response, gold)["score"] == score


@pytest.mark.parametrize("reward", [math, qa])
@pytest.mark.parametrize(
    ("answer", "gold", "score"),
    [
        ("B", "B", 1),
        ("(B) Paris", "B", 1),
        ("Paris", "B", 1),
        ("Rome", "B", 0),
        ("B. Rome", "B", 0),
        ("B or C", "B", 0),
        ("A. Smith's town", "C", 1),
        ("A. Smith's town", "A", 0),
        ("36.0", "D", 1),
    ],
)
def test_an_option_is_picked_by_its_letter_or_its_text(reward, answer, gold, score):
    assert reward.compute_score("", f"<answer>{answer}</answer>", gold, CITIES)["score"] == score


def test_a_closing_line_may_give_an_option_in_words():
    assert math.compute_score("", "**Answer:** (B) Paris is the one", "B")["score"] == 1


@pytest.mark.parametrize(
    ("answer", "gold", "exact"),
    [
        ("2.5", "25", 0),
        ("-40", "40", 0),
        ("−40", "-40.", 1),
        ("7,000", "7000", 1),
        ("$7,000.00", 7000.0, 1),
        ("1/2", "12", 0),
        ("3:45", "345", 0),
        ("1,2", "12", 0),
        (".5", "0.5", 1),
        ("10²", "102", 0),
        ("1990–95", "1990-95", 1),
        ("the F-16", "F16", 1),
        ("U.S.", "us", 1),
        ("C++", "C", 0),
        ("AB+", "AB-", 0),
        ("AB", "AB−", 0),
        ("ab +", "AB+", 1),
        ("x + y", "x+y", 1),
        ("> 5", "<5", 0),
        ("$5", "5%", 0),
        ("5", "5%", 1),
        ("vitamin", "Vitamin A", 0),
        ("pre and postwar", "pre- and post-war", 1),
        ("Big Apple", {"Value": "New York", "Aliases": ["The Big Apple"]}, 1),
        ("Jean Paul", {"Value": "Jean-Paul", "NormalizedValue": "jean paul"}, 1),
        ("AB", {"Value": "AB+", "NormalizedAliases": ["ab"]}, 0),
        ("?", "!", 0),
        ("１９４５", "1945", 1),
        (unicodedata.normalize("NFD", "Zürich"), "Zürich", 1),
        ("京都。", "京都", 1),
        ("Big Apple", {"value": "New York", "aliases": ["The Big Apple"], "type": "WikipediaEntity"}, 1),
        ("WikipediaEntity", {"value": "New York", "aliases": [], "type": "WikipediaEntity"}, 0),
        ("Oslo", [{"text": "Christiania", "answer_start": 3}, {"text": "Oslo", "answer_start": 9}], 1),
        ("3", [{"text": "Oslo", "answer_start": 3}], 0),
        ("Oslo", {"text": ["Christiania", "Oslo"], "answer_start": [3, 9]}, 1),
        ("Oslo", [["Bergen"], ["Christiania", ["Oslo"]]], 1),
    ],
)
def test_a_short_answer(answer, gold, exact):
    assert qa.compute_score("", answer, gold)["em"] == exact


@pytest.mark.parametrize(
    ("answer", "gold", "f1"), [("京都府", "京都", 0.8), ("東京", "大阪", 0), ("2.5 km", "25 km", 0.5)]
)
def test_partial_credit_in_any_script(answer, gold, f1):
    assert qa.compute_score("", answer, gold, metric="f1")["score"] == pytest.approx(f1)


@pytest.mark.parametrize("gold", [[], [[]], {"text": [], "answer_start": []}, {"name": "Oslo"}, " "])
def test_a_short_answer_needs_a_gold(gold):
    with pytest.raises(ArenaError, match="needs a ground-truth answer"):
        qa.compute_score("", "Oslo", gold)
