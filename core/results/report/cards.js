// An episode as a card. `look` has the `source` of problems, the `pattern` that is searched for, and the chosen `role`.

const tag = (text, tone = "soft") => html("span", `tag ${tone}`, text);
const outcomeTag = (graded) => tag(outcome(graded), { correct: "good", wrong: "bad", failed: "bad" }[outcome(graded)]);
const facts = (...items) => html("div", "soft facts", ...items.filter(Boolean).flatMap((item, n) => [n && " · ", item].flat()));

// A link keeps the filters, so that the list can be returned to.
const linkTo = (place, text, className) => Object.assign(html("a", className, text), { href: addressWith(place) });

function folded(label, isOpen, ...content) {
  return Object.assign(html("details", "", html("summary", "", label), ...content), { open: isOpen });
}

// A text with its hits marked. The pattern has one group, so every second piece is a hit.
function marked(text, { pattern }) {
  if (!pattern || !text) return text ?? "";
  const pieces = document.createDocumentFragment();
  text.split(pattern).forEach((piece, n) => pieces.append(n % 2 ? html("mark", "", piece) : piece));
  return pieces;
}

const block = (className, text, look, label) => html("pre", className, label && html("span", "soft", `${label}: `), marked(text, look));
const shown = (value, look) => (typeof value === "string" ? marked(value, look) : typeof value === "number" ? number(value) : asText(value));

function callCard({ name, argument, result, valid }, look) {
  const title = html("div", "soft", name ? marked(name, look) : "a call", "(", marked(argument, look), ")", !valid && tag("failed", "bad"));
  return html("div", "call", title, block("result", result, look));
}

function promptOf(turn, look) {
  const messages = turn.messages.flatMap((message, n) => [
    html("span", "soft", `${n ? "\n\n" : ""}[${message.role}]\n`),
    marked([message.content, ...callsOf(message)].filter(Boolean).join("\n"), look),
  ]);
  const label = turn.continues === undefined ? "prompt" : "new in the prompt";
  return folded(label, look.opensPrompts && hasHit(promptTexts(turn), look.pattern), html("pre", "prompt", ...messages));
}

function turnTitle(episode, turn) {
  const name = turn.policy === turn.role ? turn.role : `${turn.role} (${turn.policy})`;
  const place = episode.turns.indexOf(turn) + 1;
  return episode.outcomes ? `Move ${place}: ${name}` : `${place}. ${name}`;
}

function turnCard(turn, title, look) {
  const { first_error, repair, chosen, ...notes } = turn.notes;
  const flags = Object.entries({ first_error, repair, chosen }).filter(([, on]) => on).map(([name]) => name);
  const parts = Object.entries(turn.parts).map(([name, value]) => `${name} ${signed(value)}`).join(", ");
  const said = (text) => block("said", text, look);
  const text = turn.calls
    ? turn.exchanges.flatMap((piece, n) => [piece && said(piece), turn.calls[n] && callCard(turn.calls[n], look)])
    : [(turn.text || !turn.tool_calls) && said(turn.text), ...callsOf(turn).map((call) => html("div", "call", marked(call, look)))];
  const results = turn.continues === undefined ? [] : turn.messages.filter(({ role }) => role === "tool");
  return html(
    "div",
    ["turn", ...flags].join(" "),
    html("h3", "", title),
    turn.grade && outcomeTag(turn.grade),
    ...flags.map((flag) => tag(flag.replace("_", " "), flag === "first_error" ? "bad" : "good")),
    turn.truncated && tag("cut off"),
    ...results.map(({ content }) => html("div", "call", html("div", "soft", "result"), block("result", content, look))),
    ...text,
    facts(
      turn.reward !== null && `reward ${signed(turn.reward)}${parts && ` (${parts})`}`,
      turn.advantage !== null && advantageOf(turn.advantage, "advantage "),
      ...Object.entries(notes).map(([name, value]) => [`${name} `, shown(value, look)]),
      plural(turn.tokens, "token"),
    ),
    turn.messages && promptOf(turn, look),
  );
}

const advantageOf = (value, label = "") => html("span", `advantage ${value > 0 ? "good" : value < 0 ? "bad" : ""}`, label + signed(value));

// The problem's text, its ground truth and its extra_info. What the log leaves out of them arrives later.
function problemBlock(episode, look) {
  const { id, text, ...logged } = episode.problem;
  const element = html("div", "");
  if (!usesProblem(episode)) return element;
  const fill = ({ answer, extra }) =>
    element.replaceChildren(
      text ? block("problem", text, look) : "",
      answer === undefined ? "" : block("expected", asText(answer), look, "ground truth"),
      extra === undefined ? "" : block("extra", asText(extra), {}, "extra_info"),
    );
  fill(logged);
  look.source.problem(episode.split, id).then(
    (stored) => (stored.answer ?? stored.extra) !== undefined && fill({ ...logged, ...stored }),
    (error) => element.append(remark(error.message)),
  );
  return element;
}

// Who filled the seats of a game that was not self-play.
const opponentOf = ({ match, outcomes }) => (match ? `${match.role} against ${match.opponent}` : outcomes && "self-play");

function episodeFacts(episode) {
  return [
    `sample ${episode.sample}`,
    episode.score !== null && `score ${number(episode.score)}`,
    opponentOf(episode),
    ...Object.entries(episode.outcomes ?? {}).map(([role, payoff]) => `${role} ${signed(payoff)}`),
    episode.seating && `policies ${episode.seating}`,
    episode.dropped && "dropped from the update",
  ];
}

// What follows the turns: a program's own answer, a traceback, other candidates, preference pairs and metrics.
function afterTurns(episode, look) {
  const candidates = [...Map.groupBy(episode.candidates ?? [], (turn) => `the ${turn.role}'s turn ${turn.occurrence + 1}`)];
  const details = Object.entries({ ...episode.details, ...episode.stats }).flatMap(([name, value]) => [`${name}: `, shown(value, look), "\n"]);
  const sideBySide = (...cards) => html("div", "turns", ...cards);
  return [
    episode.answer && block("answer", episode.answer, look, "the program's answer"),
    episode.failure && block("failure", episode.failure.message, look, episode.failure.kind),
    ...candidates.map(([name, turns]) =>
      folded(`other candidates for ${name}`, hasHit(turns.flatMap(answerTexts), look.pattern), sideBySide(...turns.map((turn) => turnCard(turn, turn.role, look)))),
    ),
    ...episode.pairs.map(({ kind, chosen, rejected }) =>
      folded(`preference pair for the ${chosen.role}: ${kind.replace("_", " ")}`, false, sideBySide(turnCard(chosen, "preferred", look), turnCard(rejected, "rejected", look))),
    ),
    details.length && folded("reward details and metrics", hasHit(strings(episode.details), look.pattern), html("pre", "", ...details)),
  ];
}

function episodeCard(episode, look) {
  // A prompt opens to show a hit only if no hit is in sight otherwise.
  const turns = turnsOf(episode, look.role);
  const inSight = [usesProblem(episode) && episode.problem.text, ...turns.flatMap(answerTexts)];
  look = { ...look, opensPrompts: !hasHit(inSight, look.pattern) };
  const cards = (some) => html("div", "turns", ...some.map((turn) => turnCard(turn, turnTitle(episode, turn), look)));
  const others = episode.turns.filter((turn) => !turns.includes(turn));
  const links = html("span", "links", linkTo({ group: episode.id }, "its group", "group"), " · ", linkTo({ episode: episode.id }, episode.id, "link"));
  const { file, source } = usesProblem(episode) ? episode.problem : {};
  const card = html(
    "article",
    "",
    html("div", "head", outcomeTag(episode), facts(...episodeFacts(episode), source && `source ${source}`, file && `file ${file}`), links),
    problemBlock(episode, look),
    cards(turns),
    others.length && folded(`${plural(others.length, "turn")} of other roles`, false, cards(others)),
    ...afterTurns(episode, look),
  );
  return Object.assign(card, { tabIndex: -1 });
}

// Scroll each long text to its first hit.
function revealHits(card) {
  for (const text of card.querySelectorAll("pre:has(mark)")) text.scrollTop = text.querySelector("mark").offsetTop - 24;
}
