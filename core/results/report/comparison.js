// A comparison of arms: its tables, and each metric by the tokens that training sampled and by step.

function armChart(metric, curves, axis, meaning) {
  const lines = curves.map(([name, curve]) => ({
    name,
    points: curve.map((point) => [point[axis], point.mean]),
    band: curve.filter(({ low, high }) => low < high).map((point) => [point[axis], point.low, point.high]),
  }));
  const places = lines.flatMap(({ points }) => points.map(([place]) => place));
  const last = places.reduce((a, b) => Math.max(a, b), 0);
  if (places.length) chart({ title: `${metric} by ${axis}`, meaning, axis, lines }, last, byId("arms"));
}

addEventListener("DOMContentLoaded", () => {
  const data = JSON.parse(byId("data").textContent);
  const row = ([label, ...cells]) => html("tr", "", html("th", "", label), ...cells.map((text) => html("td", "", text)));
  byId("name").textContent = data.claim ? `Claim: ${data.claim}` : `Comparison by ${data.metric}`;
  byId("scores").append(
    ...data.tables.map(([head, ...rows]) => table(head, rows.map(row))),
    ...data.notes.map((text) => html("p", "remark", text)),
  );
  for (const [metric, curves] of Object.entries(data.curves)) {
    armChart(metric, curves, "tokens", "By the tokens sampled in training, with replays and judges.");
    armChart(metric, curves, "step", "By training step.");
  }
});
