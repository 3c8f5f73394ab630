"""An answer that differs from its gold in meaning never scores, and one that differs only in spelling does."""

import random
import re

import pytest

from verl_arena.reward_fns import math, qa


def math_score(gold, answer):
    result = math.compute_score("", rf"So \boxed{{{answer}}}.", gold)
    assert not result["timeout"]
    return result["score"]


def qa_score(gold, answer):
    return qa.compute_score("", f"<answer>{answer}</answer>", gold)["em"]


# P and Q stand for two numbers, and X and Y for two letters. In each form, swapping either pair changes the meaning.
MATH_FORMS = [
    "-P.Q",
    r"-\frac{P}{Q}",
    "PX-QY",
    "X^P-Y^Q",
    r"\frac{X+P}{Y-Q}",
    r"P\sqrt{X}+Q",
    "X_P-Y_Q",
    "PX'-QY",
    r"\frac{X}{P^{9Q}}",
    "(P, -Q)",
    "(X, Y)",
    "[-P, Q)",
    "X=P, Y=-Q",
    "Y=PX+Q",
    "X^2+PX+9Q=0",
    r"X \le -\frac{P}{Q}",
    r"\begin{pmatrix} P & X \\ -Q & Y \end{pmatrix}",
    "P+Qi",
    "P(Q+1)",
    "P:Q:11",
    r"P:0Q\text{ p.m.}",
    r"P \text{ feet } Q \text{ inches}",
    "P R Q",
    "P/Q/2020",
    "1P_{1Q}",
    "P.Q (pencils)",
]
QA_FORMS = ["-P.Q", "XY+", "XY-", "P:0Q", "P/Q", "X+Y", "P+Q", "P-Q", "X<P", "Apollo PQ", "Vitamin X", "P^Q"]


def filled(form, values):
    return re.sub("[PQXY]", lambda slot: values[slot[0]], form)


def changes(form, rng):
    """Return a gold of this form, and that gold with a sign, a digit or a letter changed, or with terms swapped."""
    p, q, other = rng.sample("357", 3)
    x, y = rng.sample("abkrtuvwz", 2)
    values = {"P": p, "Q": q, "X": x, "Y": y}
    gold = filled(form, values)
    changed = {
        "first digit": filled(form, values | {"P": other}),
        "second digit": filled(form, values | {"Q": other}),
        "swapped numbers": filled(form, values | {"P": q, "Q": p}),
        "swapped letters": filled(form, values | {"X": y, "Y": x}),
        "case": filled(form, values | {"X": x.upper()}),
    }
    for sign in re.finditer("[-+<]", gold):
        opposite = {"+": "-", "-": "+", "<": ">"}[sign[0]]
        changed[f"sign at {sign.start()}"] = gold[: sign.start()] + opposite + gold[sign.end() :]
    return gold, {kind: answer for kind, answer in changed.items() if answer != gold}


@pytest.mark.parametrize("form", MATH_FORMS)
def test_a_changed_math_gold_does_not_match(form):
    gold, changed = changes(form, random.Random(form))
    assert math_score(gold, gold) == 1
    assert [answer for answer in changed.values() if math_score(gold, answer)] == []


@pytest.mark.parametrize("form", QA_FORMS)
def test_a_changed_short_gold_does_not_match(form):
    rng = random.Random(form)
    for _ in range(20):
        gold, changed = changes(form, rng)
        changed.pop("case", None)
        assert qa_score(gold, gold.upper()) == 1
        assert [answer for answer in changed.values() if qa_score(gold, answer)] == []


def test_no_two_times_of_day_match():
    rng = random.Random(0)
    for _ in range(100):
        hour, minute, factor = rng.randint(1, 4), rng.randint(10, 19), rng.randint(2, 3)
        half = rng.choice(["", " pm", r"\text{ a.m.}", " (p.m.)"])
        assert math_score(f"{hour}:{minute}{half}", f"{hour * factor}:{minute * factor}{half}") == 0


DIFFERENT = [
    ("R-r", "0"),
    ("R", "r"),
    (r"\Delta", r"\delta"),
    (r"2\Gamma", r"2\gamma"),
    ("x_A", "x_a"),
    ("E", "e"),
    ("I^2R", "-R"),
    ("ABC", "CBA"),
    ("x > 1", "X > 1"),
    ("f'(x)", "f(x)"),
    ("A^T", "A"),
    ("5", "2(3)"),
    ("6", "2 3"),
    ("8", r"1+2+\dots+5"),
    ("5'3\"", "53"),
    ("125", "0,125"),
    ("1234", "(1,234)"),
    (r"\sin 30^\circ", r"\sin 30"),
    (r"(\pm 1, \mp 2)", r"(\pm 1, \pm 2)"),
    (r"2:15\text{ p.m.}", r"4:30\text{ p.m.}"),
    ("4:30", r"\frac{2}{15}"),
    ("4:30 pm", "4:30 am"),
    ("4:30 a.m.", "16:30"),
    ("4:30", "4"),
    ("2 hours 30 minutes", "3 hours 20 minutes"),
    ("3-5", "4-6"),
    ("2020-03-04", "2020-04-03"),
    ("March 3", "charM 3"),
    ("x=5", "2x=10"),
    ("x>2", "2x>4"),
    (r"(2,\infty)", "2x>4"),
    (r"x<1 \text{ or } x>4", r"x<1 \text{ and } x>4"),
    ("x^2+1=0", "x^2+2=0"),
    ("x+y=5", "5"),
    (r"i<\begin{pmatrix} 2 \\ 4 \end{pmatrix}", r"\begin{pmatrix} 2 \\ 4 \end{pmatrix}>i"),
    ("x=y=2", "x=z=2"),
    ("5", r"5\text{k}"),
    ("9", r"\binom{4}{2}\binom{3}{1}"),
    ("x=1, y=2", "(2, 1)"),
    ("x=1, y=2", "2, 1"),
    ("(1, 2)", "y=1, x=2"),
    ("14 (pencils)", "15"),
    ("14 (cm)", "14 km"),
    ("14", "14 (or more)"),
    ("14", "14 (million)"),
    ("14", "14 (x)"),
    ("5", "5 tenths"),
    ("5", r"5\text{ trillion}"),
    ("3 cats", "3 dogs"),
    ("5 km east", "5 km west"),
    (r"20\% \text{ increase}", r"20\% \text{ decrease}"),
    ("18 km long", "18 cm long"),
    (r"5\text{ MW}", r"5\text{ mW}"),
    (r"30^\circ", "30 radians"),
    ("3 (boys); 4 (girls)", "4 boys, 3 girls"),
]
SAME = [
    ("R-r", "-r+R"),
    ("I^2R", "RI^2"),
    ("mgh", "hgm"),
    ("Yes", "yes"),
    ("no", "No"),
    ("C", "(c)"),
    ("f'(x)=2x", "2x"),
    ("x'+1", r"1+x^{\prime}"),
    ("2(3)x", "6x"),
    ("52_8", "52"),
    ("52_8", "52_{8}"),
    (r"\frac{1}{2}", r"\sin 30^\circ"),
    (r"\frac{1}{6}", r"0.1\overline{6}"),
    (r"4:30\text{ p.m.}", "4:30 PM"),
    (r"4:30\text{ p.m.}", "16:30"),
    ("4:30 (p.m.)", "04:30"),
    ("4 p.m.", r"4:00\,\text{pm}"),
    (r"4\text{ p.m.}", "4"),
    ("5:12", r"\frac{5}{12}"),
    ("3:4", r"\dfrac34"),
    ("3:4:5", "3 : 4 : 5"),
    ("2 hours 30 minutes", r"2\text{ hours } 30\text{ minutes}"),
    ("March 3", "march 3"),
    ("x=5", "5=x"),
    ("y=2x+1", "2x-y+1=0"),
    ("x^2+1=0", "2x^2=-2"),
    ("x=1, y=2", "(1, 2)"),
    ("x=1, y=2", "y=2, x=1"),
    ("(1, 2)", "y=2, x=1"),
    ("x_1=2, x_2=9", "9, 2"),
    ("14 (pencils)", "14"),
    ("14", r"14 \text{ (pencils)}"),
    ("1 (pieces of candy)", r"1 \text{ piece}"),
    ("7 (DVDs)", "7"),
    ("3 (shelves)", "3 shelf"),
    ("8 (dollars)", r"\$8"),
    ("3/4 (cup)", "0.75"),
    ("12 (cm2)", "12 square centimetres"),
    ("12 (m)", "12 meters"),
    ("25 (%)", r"25\%"),
    ("3 (boys); 4 (girls)", "3, 4"),
    (r"5\text{ m}", "5 m"),
    ("18", "18cm"),
    ("18", r"18 \mathrm{~cm}^{2}"),
    ("60 km/h", "60 kph"),
    ("40 sq. ft", "40 square feet"),
    (r"9.8\,\mathrm{m\,s^{-2}}", r"9.8\text{ m/s}^2"),
    (r"5\text{ N}", "5 newtons"),
    (r"21^\circ", "21°C"),
    (r"\emptyset", r"\varnothing"),
    (r"\{\}", "∅"),
    (r"a \leqslant b", r"b \geq a"),
    (r"2\varphi", "φ+φ"),
    (r"\alpha+\beta", "β+α"),
    (r"1 \pm \sqrt{2}", "1±√2"),
    (r"\langle 1, 2 \rangle", "(1, 2)"),
    (r"\bar z", r"\overline{z}"),
    (r"{1 \over 2}", "0.5"),
    (r"{n \choose 2}", r"\dbinom{n}{2}"),
    (r"\lg 100", "2"),
    (r"\operatorname{arcsin} x", r"\arcsin(x)"),
    (r"\mathrm{e}^2", "e^2"),
    (r"\bigl(1, 2\bigr]", "(1,2]"),
    (r"1+\cdots+n", r"1 + \ldots + n"),
]


@pytest.mark.parametrize(("first", "second"), DIFFERENT)
def test_notation_that_changes_the_meaning_is_not_dropped(first, second):
    assert math_score(first, second) == 0


@pytest.mark.parametrize(("first", "second"), SAME)
def test_two_spellings_of_one_answer_match_both_ways(first, second):
    assert math_score(first, second) == 1
    assert math_score(second, first) == 1


@pytest.mark.parametrize(
    ("gold", "answer", "score"),
    [
        *(("42", copied, 0) for copied in ("17+25", "50 - 8", r"6 \times 7", "6(7)", "6 × 7", "x = 17+25")),
        *(("42", copied, 0) for copied in ("84/2", r"\frac{84}{2}", r"84 \div 2", "(80+4)/2", "168/2/2")),
        (r"\frac{5}{6}", r"\frac{1}{2}+\frac{1}{3}", 0),
        ("42", "17+25=42", 1),
        ("-42", "-42", 1),
        ("0.5", "1/2", 1),
        ("2.75", "2 3/4", 1),
        ("1024", "2^{10}", 1),
        ("0.125", "2^{-3}", 1),
        ("4200", r"4.2 \times 10^3", 1),
        (r"1+\sqrt{2}", r"\sqrt{2}+1", 1),
    ],
)
def test_a_copy_of_a_calculation_is_not_its_result(gold, answer, score):
    assert math_score(gold, answer) == score
