function headline(found, change) {
  const cell = ([value, interval]) => html("td", "", html("b", "", value), " ", html("span", "soft interval", interval));
  const rows = found?.rows.map(([label, ...cells]) => html("tr", "", html("th", "", label), ...cells.map(cell))) ?? [];
  const parts = [
    change && html("p", "change", change),
    rows.length && table(found.head, rows),
    ...(found?.remarks ?? []).map((text) => html("p", "remark", text)),
  ];
  byId("scores").append(...parts.filter(Boolean));
}

function ratings({ players, ratings, won, margin, deals, stepOf, failures = [] }, steps) {
  const versions = players.filter((name) => stepOf[name] !== null);
  const curve = (...keys) => versions.map((name) => [stepOf[name], ...keys.map((key) => ratings[name][key])]);
  const lines = [{ name: "rating", points: curve("mean"), band: curve("low", "high") }];
  const points = (value) => signed(Math.round(value));
  const cell = (share, lead) => {
    if (share === null) return html("td", "soft", "-");
    const element = html("td", "", `${Math.round(100 * share)}% `, html("span", "soft", signed(lead)));
    element.style.background = `rgba(${share > 0.5 ? "26, 158, 116" : "214, 69, 61"}, ${Math.abs(share - 0.5)})`;
    return element;
  };
  const rows = players.map((name, row) => {
    const { mean, low, high } = ratings[name];
    const rating = html("td", "", row ? `${points(mean)} [${points(low)}, ${points(high)}]` : "0");
    return html("tr", "", html("th", "", name), rating, ...won[row].map((share, n) => cell(share, margin[row][n])));
  });
  const charts = html("div", "charts");
  byId("ratings").hidden = false;
  byId("ratings").append(
    html("p", "soft", `Of ${deals} deals, each played in every seat: the share that the row won, and its lead in payoff.`),
    table(["", "rating", ...players.map((name) => `vs ${name}`)], rows),
    failures.length ? html("p", "remark", `${failures.length} episodes failed, and each one's deal is left out for its pair.`) : "",
    charts,
  );
  const meaning = "Bradley-Terry ratings from cross-play. The base has 0.";
  if (versions.length) chart({ title: "rating by step, against the base", meaning, lines }, steps, charts);
}

addEventListener("DOMContentLoaded", () => {
  const data = JSON.parse(byId("data").textContent);
  document.title = byId("name").textContent = data.name;
  headline(data.headline, data.change);
  byId("scores").append(...[...data.failures, ...data.notes].map((text) => html("p", "remark", text)));
  for (const section of new Set(data.charts.map((entry) => entry.section))) {
    const charts = html("div", "charts");
    byId("curves").append(html("section", "", html("h2", "", section), charts));
    for (const entry of data.charts.filter((own) => own.section === section)) chart(entry, data.steps, charts);
  }
  if (data.ratings) ratings(data.ratings, data.steps);
  // Buttons, because a link to a section would replace the filters in the address.
  for (const button of document.querySelectorAll("nav button")) {
    button.addEventListener("click", () => byId(button.value).scrollIntoView());
  }
  browser(data);
});
