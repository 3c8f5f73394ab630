"use strict";
// Everything from the run goes into the page as text nodes, never as markup.

const COLOURS = ["#2a78d6", "#e0701a", "#1a9e74", "#c04fa0", "#8a6fdf", "#a88a12", "#d6453d", "#6b7785"];
const PAGE = 20;
const byId = (id) => document.getElementById(id);
const number = (value) => String(Number(value.toPrecision(3)));
const signed = (value) => (value > 0 ? "+" : "") + number(value);

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function chart({ title, lines }, steps) {
  const values = lines.flatMap(([, points]) => points.map(([, value]) => value));
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (low === high) [low, high] = [Math.min(0, low), high > 0 ? high : 1];
  const x = (step) => 52 + (198 * step) / Math.max(1, steps);
  const y = (value) => 100 - (90 * (value - low)) / (high - low);
  const plot = svg("svg", { viewBox: "0 0 260 118", role: "img", "aria-label": title });
  for (const value of [low, (low + high) / 2, high]) {
    plot.append(svg("line", { x1: 52, x2: 250, y1: y(value), y2: y(value) }));
    const label = value && Math.abs(value) < 1e-3 ? value.toExponential(1) : number(value);
    plot.append(svg("text", { x: 47, y: y(value) + 3, "text-anchor": "end" }, label));
  }
  plot.append(svg("text", { x: 52, y: 114 }, "0"), svg("text", { x: 250, y: 114, "text-anchor": "end" }, `step ${steps}`));
  const legend = html("figcaption", "");
  lines.forEach(([name, points], index) => {
    const colour = COLOURS[name === "val" ? 1 : index % COLOURS.length];
    plot.append(svg("polyline", { stroke: colour, points: points.map(([s, v]) => `${x(s)},${y(v)}`).join(" ") }));
    for (const [step, value] of points) {
      const dot = { cx: x(step), cy: y(value), r: 2.2, fill: points.length > 12 ? "transparent" : colour };
      plot.append(svg("circle", dot, svg("title", {}, `${name}, step ${step}: ${number(value)}`)));
    }
    const key = html("b", "", "● ");
    key.style.color = colour;
    legend.append(html("span", "", key, `${name} ${number(points.at(-1)[1])}`));
  });
  return html("figure", "", html("h3", "", title), plot, legend);
}

const outcome = (grade) => (grade.score === null ? "unscored" : grade.correct ? "right" : "wrong");
const tag = (text, tone = "soft") => html("span", `tag ${tone}`, text);
const outcomeTag = (grade) => tag(outcome(grade), { right: "good", wrong: "bad" }[outcome(grade)]);
const folded = (label, ...content) => html("details", "", html("summary", "", label), ...content);
const shown = (value) => (typeof value === "number" ? number(value) : JSON.stringify(value));

function turnCard(turn, label) {
  const { first_error, repair, chosen, ...notes } = turn.notes;
  const marks = Object.entries({ first_error, repair, chosen }).filter(([, on]) => on).map(([name]) => name);
  const parts = Object.entries(turn.parts).map(([name, value]) => `${name} ${signed(value)}`).join(", ");
  const facts = [
    turn.reward !== null && `reward ${signed(turn.reward)}${parts && ` (${parts})`}`,
    turn.advantage !== null && `advantage ${signed(turn.advantage)}`,
    ...Object.entries(notes).map(([name, value]) => `${name} ${shown(value)}`),
    `${turn.tokens} tokens`,
  ];
  const text = turn.calls
    ? turn.exchanges.flatMap((said, n) => [html("pre", "said", said), turn.calls[n] && html("pre", "result", turn.calls[n].result)])
    : [html("pre", "said", turn.text)];
  return html(
    "div",
    ["turn", ...marks].join(" "),
    html("h3", "", label ?? (turn.policy === turn.role ? turn.role : `${turn.role} (${turn.policy})`)),
    turn.grade && outcomeTag(turn.grade),
    ...marks.map((mark) => tag(mark.replace("_", " "), mark === "first_error" ? "bad" : "good")),
    turn.truncated && tag("cut off"),
    ...text,
    html("div", "soft", facts.filter(Boolean).join(" · ")),
    folded("prompt", html("pre", "", turn.messages.map(({ role, content }) => `[${role}]\n${content}`).join("\n\n"))),
  );
}

function episodeCard(episode) {
  const score = episode.score === null ? "" : `, score ${number(episode.score)}`;
  const details = Object.entries({ ...episode.details, ...episode.stats }).map(([name, value]) => `${name}: ${shown(value)}`);
  return html(
    "article",
    "",
    outcomeTag(episode),
    html("span", "soft", `${episode.split} step ${episode.step}, sample ${episode.sample}${score}`),
    html("pre", "problem", episode.problem.text),
    html("div", "turns", ...episode.turns.map((turn) => turnCard(turn))),
    ...episode.pairs.map(({ kind, chosen, rejected }) =>
      folded(
        `pair for the ${chosen.role}: ${kind.replace("_", " ")}`,
        html("div", "turns", turnCard(chosen, "preferred"), turnCard(rejected, "rejected")),
      ),
    ),
    details.length && folded("grade and figures", html("pre", "", details.join("\n"))),
  );
}

function browser({ episodes, sampled, files }) {
  const stepOf = (episode) => `${episode.split} ${episode.step}`;
  for (const step of new Set(episodes.map(stepOf))) byId("step").append(new Option(step));
  byId("sampled").hidden = !sampled;
  byId("sampled").textContent =
    `This is a sample: ${episodes.length} episodes from ${files[0]} of ${files[1]} logs. All are in the run's episodes/ folder.`;
  let limit = PAGE;
  const show = () => {
    const [step, wanted, text] = ["step", "outcome", "text"].map((id) => byId(id).value);
    const holds = (episode) => [episode.problem, ...episode.turns].some((part) => part.text.toLowerCase().includes(text.toLowerCase()));
    const matching = episodes.filter((e) => (!step || stepOf(e) === step) && (!wanted || outcome(e) === wanted) && holds(e));
    byId("count").textContent = `${matching.length} of ${episodes.length} episodes`;
    byId("episodes").replaceChildren(...matching.slice(0, limit).map(episodeCard));
    byId("more").hidden = matching.length <= limit;
  };
  for (const [id, event] of [["step", "change"], ["outcome", "change"], ["text", "input"]]) {
    byId(id).addEventListener(event, () => ((limit = PAGE), show()));
  }
  byId("more").addEventListener("click", () => ((limit += PAGE), show()));
  byId("step").value = stepOf(episodes.findLast((episode) => episode.split === "train") ?? {});
  if (byId("step").selectedIndex < 0) byId("step").value = "";
  show();
}

addEventListener("DOMContentLoaded", () => {
  const data = JSON.parse(byId("data").textContent);
  document.title = byId("name").textContent = data.name;
  byId("scores").textContent = data.scores.join("\n");
  for (const section of new Set(data.charts.map((entry) => entry.section))) {
    const own = data.charts.filter((entry) => entry.section === section).map((entry) => chart(entry, data.steps));
    byId("curves").append(html("section", "", html("h2", "", section), html("div", "charts", ...own)));
  }
  browser(data);
});
