// A comparison of arms: its verdict, each seed's score, its tables, and each metric by sampled tokens and by step.

// A row for each arm on one scale: a dot for each seed, and the mean with its interval.
function seedPlot(arms, metric) {
  const ends = arms.flatMap(([, { low, high }, seeds]) => [low, high, ...seeds.map(([, score]) => score)]).filter((end) => end !== null);
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (most > least ? (100 * (value - least)) / (most - least) : 50);
  const mark = (kind, index, title, from, to = from) => {
    const element = Object.assign(html("i", kind), { title });
    Object.assign(element.style, { left: `${place(from)}%`, color: colourOf(index) });
    if (to > from) element.style.width = `${place(to) - place(from)}%`;
    return element;
  };
  const rows = arms.flatMap(([name, { mean, low, high }, seeds], index) => {
    const dots = seeds.map(([seed, score], n) => {
      const dot = mark("seed", index, `seed ${seed}: ${number(score)}`, score);
      // Equal scores would hide each other.
      dot.style.top = `${50 + (seeds.length > 1 ? 56 * (n / (seeds.length - 1) - 0.5) : 0)}%`;
      return dot;
    });
    const interval = low !== null && mark("interval", index, "95% interval", low, high);
    return [html("div", "arm", name), html("div", "strip", interval, mark("mean", index, `mean: ${number(mean)}`, mean), ...dots)];
  });
  const scale = html("div", "scale soft", html("span", "", number(least, 3)), html("span", "", metric), html("span", "", number(most, 3)));
  const key = html("p", "soft meaning", "A dot is one seed. The line is the mean, and the bar its 95% interval.");
  return html("div", "card", html("div", "strips", ...rows, html("div", ""), scale), key);
}

function armChart(metric, curves, axis, meaning, parent) {
  const lines = curves.map(([name, curve]) => ({
    name,
    points: curve.map((point) => [point[axis], point.mean]),
    band: curve.map((point) => [point[axis], point.low, point.high]),
  }));
  const places = lines.flatMap(({ points }) => points.map(([place]) => place));
  const last = places.reduce((a, b) => Math.max(a, b), 0);
  if (places.length) chart({ title: `${metric} by ${axis}`, meaning, axis, lines }, last, parent);
}

addEventListener("DOMContentLoaded", () => {
  const data = JSON.parse(byId("data").textContent);
  byId("name").textContent = data.claim ? `Claim: ${data.claim}` : "Comparison";
  showVerdict([data.verdict], data.notes);
  byId("seeds").append(seedPlot(data.bySeed, data.metric));
  byId("tables").append(...Object.entries(data.tables).map(([title, [head, ...rows]]) => section(title, table(head, rows))));
  for (const cell of document.querySelectorAll("td[data-label='by seed'] > span")) {
    cell.replaceChildren(...cell.textContent.split(", ").flatMap((seed, n) => [n ? ", " : "", html("span", "unbroken", seed)]));
  }
  const charts = html("div", "charts");
  byId("curves").append(section("Curves", charts));
  for (const [metric, curves] of Object.entries(data.curves)) {
    armChart(metric, curves, "tokens", "The mean over seeds, by the tokens sampled in training, replays and judges included.", charts);
    armChart(metric, curves, "step", "The mean over seeds, by training step.", charts);
  }
});
