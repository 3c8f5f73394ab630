// The episodes. All of the browser's state is in the address, so that a link, a reload and Back keep it.

const PAGE = 20;
const ALL_STEPS = "all";

function winner(outcomes) {
  const roles = Object.keys(outcomes);
  const best = Math.max(...Object.values(outcomes));
  const winners = roles.filter((role) => outcomes[role] === best);
  if (winners.length < roles.length) return `${winners.join(" and ")} won`;
  return roles.length > 1 ? "draw" : "played";
}

function outcome(grade) {
  if (grade.ending) return grade.ending;
  if (grade.outcomes) return winner(grade.outcomes);
  if (grade.score === null) return "unscored";
  if (grade.correct === null) return "scored";
  return grade.correct ? "right" : "wrong";
}

const tag = (text, tone = "soft") => html("span", `tag ${tone}`, text);
const outcomeTag = (grade) => tag(outcome(grade), { right: "good", wrong: "bad" }[outcome(grade)]);
const folded = (label, ...content) => html("details", "", html("summary", "", label), ...content);
const shown = (value) => (typeof value === "number" ? number(value) : JSON.stringify(value));
const callsOf = (message) => (message.tool_calls ?? []).map((call) => `${call.function.name}(${call.function.arguments})`);
const textOf = (message) => [message.content, ...callsOf(message)].filter(Boolean).join("\n");
const promptOf = (turn) => turn.messages.map((message) => `[${message.role}]\n${textOf(message)}`).join("\n\n");
const stepOf = (episode) => `${episode.split} ${episode.step}`;

function callCard({ name, argument, result, valid }) {
  const title = html("div", "soft", `${name || "a call"}(${argument})`, !valid && tag("failed", "bad"));
  return html("div", "call", title, html("pre", "result", result));
}

function turnCard(turn, label) {
  const { first_error, repair, chosen, ...notes } = turn.notes;
  const flags = Object.entries({ first_error, repair, chosen }).filter(([, on]) => on).map(([name]) => name);
  const parts = Object.entries(turn.parts).map(([name, value]) => `${name} ${signed(value)}`).join(", ");
  const facts = [
    turn.reward !== null && `reward ${signed(turn.reward)}${parts && ` (${parts})`}`,
    turn.advantage !== null && `advantage ${signed(turn.advantage)}`,
    ...Object.entries(notes).map(([name, value]) => `${name} ${shown(value)}`),
    `${turn.tokens} tokens`,
  ];
  const text = turn.calls
    ? turn.exchanges.flatMap((said, n) => [said && html("pre", "said", said), turn.calls[n] && callCard(turn.calls[n])])
    : [(turn.text || !turn.tool_calls) && html("pre", "said", turn.text), ...callsOf(turn).map((call) => html("div", "call", call))];
  const results = turn.continues === undefined ? [] : turn.messages.filter(({ role }) => role === "tool");
  return html(
    "div",
    ["turn", ...flags].join(" "),
    html("h3", "", label ?? (turn.policy === turn.role ? turn.role : `${turn.role} (${turn.policy})`)),
    turn.grade && outcomeTag(turn.grade),
    ...flags.map((flag) => tag(flag.replace("_", " "), flag === "first_error" ? "bad" : "good")),
    turn.truncated && tag("cut off"),
    ...results.map(({ content }) => html("div", "call", html("div", "soft", "result"), html("pre", "result", content))),
    ...text,
    html("div", "soft", facts.filter(Boolean).join(" · ")),
    folded(turn.continues === undefined ? "prompt" : "prompt, after this role's last", html("pre", "prompt", promptOf(turn))),
  );
}

function episodeCard(episode) {
  const facts = [
    `sample ${episode.sample}`,
    episode.score !== null && `score ${number(episode.score)}`,
    episode.match && `${episode.match.role} against ${episode.match.opponent}`,
    ...Object.entries(episode.outcomes ?? {}).map(([role, payoff]) => `${role} ${signed(payoff)}`),
  ];
  const details = Object.entries({ ...episode.details, ...episode.stats }).map(([name, value]) => `${name}: ${shown(value)}`);
  const link = html("a", "link", episode.id);
  link.href = `#${new URLSearchParams({ episode: episode.id })}`;
  return html(
    "article",
    "",
    outcomeTag(episode),
    html("span", "soft", facts.filter(Boolean).join(", ")),
    link,
    episode.problem.text && html("pre", "problem", episode.problem.text),
    episode.expected && html("pre", "expected", html("span", "soft", "expected: "), episode.expected),
    html("div", "turns", ...episode.turns.map((turn) => turnCard(turn))),
    episode.answer && html("pre", "expected", html("span", "soft", "the program's answer: "), episode.answer),
    ...episode.pairs.map(({ kind, chosen, rejected }) =>
      folded(
        `pair for the ${chosen.role}: ${kind.replace("_", " ")}`,
        html("div", "turns", turnCard(chosen, "preferred"), turnCard(rejected, "rejected")),
      ),
    ),
    details.length && folded("grade and metrics", html("pre", "", details.join("\n"))),
  );
}

function holds(episode, text) {
  const ofTurn = (turn) => [promptOf(turn), turn.text, ...callsOf(turn), ...(turn.calls ?? []).flatMap((call) => [call.argument, call.result])];
  episode.searched ??= [episode.id, episode.problem.text, episode.expected, episode.answer, ...episode.turns.flatMap(ofTurn)].join("\n").toLowerCase();
  return episode.searched.includes(text.toLowerCase());
}

function browser({ episodes, sampled, files }) {
  byId("step").append(...[ALL_STEPS, ...new Set(episodes.map(stepOf))].map((step) => new Option(step)));
  const usual = episodes.some((episode) => episode.outcomes) ? [] : ["right", "wrong", "unscored"];
  for (const name of new Set([...usual, ...episodes.map(outcome).sort()])) byId("outcome").append(new Option(name));
  byId("sampled").hidden = !sampled;
  byId("sampled").textContent =
    `This is a sample: ${episodes.length} episodes from ${files[0]} of ${files[1]} logs, and only these are searched. ` +
    "All are in the run's episodes/ folder.";
  const last = episodes.findLast((episode) => episode.split === "train");
  let matching = [];

  const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const go = (changes, how = "pushState") => {
    const kept = Object.entries({ ...state(), episode: "", shown: "", ...changes }).filter(([, value]) => value);
    history[how](null, "", `#${new URLSearchParams(kept)}`);
  };
  const fill = (limit) => {
    byId("episodes").append(...matching.slice(byId("episodes").children.length, limit).map(episodeCard));
    byId("more").hidden = matching.length <= limit;
  };
  const show = () => {
    const { step: chosen, outcome: wanted = "", text = "", episode: id, shown: limit } = state();
    // A search looks in every step, unless one has been chosen.
    const step = chosen ?? (text || id || !last ? ALL_STEPS : stepOf(last));
    Object.entries({ step, outcome: wanted, text }).forEach(([name, value]) => byId(name).value !== value && (byId(name).value = value));
    const anywhere = episodes.filter((own) => (id ? own.id === id : (!wanted || outcome(own) === wanted) && (!text || holds(own, text))));
    matching = anywhere.filter((own) => step === ALL_STEPS || stepOf(own) === step);
    const elsewhere = anywhere.length - matching.length;
    byId("count").textContent = id && !matching.length ? `This report does not hold ${id}.` : `${matching.length} of ${episodes.length} episodes`;
    byId("widen").hidden = !(id || elsewhere);
    byId("widen").textContent = id ? "Show all episodes" : `Show ${elsewhere} more from other steps`;
    byId("episodes").replaceChildren();
    fill(Number(limit) || PAGE);
    if (id) byId("browser").scrollIntoView();
  };

  for (const name of ["step", "outcome"]) byId(name).addEventListener("change", () => (go({ [name]: byId(name).value }), show()));
  // One entry in the history for a search, and not one for each letter.
  byId("text").addEventListener("input", () => (go({ text: byId("text").value }, state().text ? "replaceState" : "pushState"), show()));
  byId("widen").addEventListener("click", () => (go({ step: ALL_STEPS }), show()));
  byId("more").addEventListener("click", () => {
    const limit = byId("episodes").children.length + PAGE;
    go({ shown: limit }, "replaceState");
    fill(limit);
  });
  addEventListener("popstate", show);
  show();
}
