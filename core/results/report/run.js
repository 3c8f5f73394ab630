// A run's page: its summary and its episodes, from this file or from the server, which it then follows.

const POLL = 5000;

function showRatings({ players, ratings, won, margin, deals, stepOf, failures = [] }, steps) {
  const versions = players.filter((name) => stepOf[name] !== null);
  const curve = (...keys) => versions.map((name) => [stepOf[name], ...keys.map((key) => Math.round(ratings[name][key]))]);
  const lines = [{ name: "rating", points: curve("mean"), band: curve("low", "high") }];
  const points = (value) => signed(Math.round(value));
  const cell = (share, lead) => {
    if (share === null) return "-";
    const element = html("span", "share", `${Math.round(100 * share)}% `, html("span", "soft", signed(lead, 2)));
    element.style.background = `rgba(${share > 0.5 ? "26, 158, 116" : "214, 69, 61"}, ${0.7 * Math.abs(share - 0.5)})`;
    return element;
  };
  const rows = players.map((name, row) => {
    const { mean, low, high } = ratings[name];
    const rating = row ? { text: points(mean), note: `[${points(low)}, ${points(high)}]` } : { text: "0" };
    return [name, rating, ...won[row].map((share, n) => cell(share, margin[row][n]))];
  });
  const charts = html("div", "charts");
  byId("ratings").hidden = false;
  byId("ratings").replaceChildren(
    html("h2", "", "Ratings"),
    html("p", "soft", `Each pair played ${plural(deals, "game seed")} in every seat. A cell has the share that its row won, and the row's lead in payoff.`),
    table(["", "rating", ...players.map((name) => `vs ${name}`)], rows, { stacks: false }),
    failures.length ? remark(`${plural(failures.length, "episode")} failed, and each one's game seed is left out for its pair.`) : "",
    charts,
  );
  const meaning = "Bradley-Terry ratings from cross-play. The base model has 0.";
  if (versions.length) chart({ title: "rating by step, against the base", meaning, lines }, steps, charts);
}

function showSummary({ verdict, remarks, validation, credit, charts, ratings, filters, steps }) {
  showVerdict(verdict, remarks);
  const tables = Object.entries({ Validation: validation, "Credit by role": credit }).filter(([, found]) => found);
  byId("tables").replaceChildren(...tables.map(([title, { head, rows }]) => section(title, table(head, rows))));

  // The curves keep their height while they are drawn anew, so that the page does not jump.
  const curves = byId("curves");
  curves.style.minHeight = `${curves.offsetHeight}px`;
  Object.values(Chart.instances).forEach((drawn) => drawn.destroy());
  curves.replaceChildren();
  for (const [title, entries] of Map.groupBy(charts, (entry) => entry.section)) {
    const grid = html("div", "charts");
    curves.append(section(title, grid));
    for (const entry of entries) chart(entry, steps, grid);
  }
  curves.style.minHeight = "";
  if (ratings) showRatings(ratings, steps);
  for (const [name, names] of Object.entries(filters)) offer(name, names);
}

addEventListener("DOMContentLoaded", async () => {
  const data = JSON.parse(byId("data").textContent);
  const isServed = !data.summary;
  const source = isServed ? serverSource() : fileSource(data);
  const steps = new Steps(source);
  const browser = new Browser(steps, data.sample);
  document.title = byId("name").textContent = data.name;
  byId("verdict").textContent = "Reading the run…";

  // Buttons, because a link to a section would replace the filters in the address.
  for (const jump of document.querySelectorAll("nav button")) {
    jump.addEventListener("click", () => (byId(jump.value).focus({ preventScroll: true }), byId(jump.value).scrollIntoView()));
  }

  let shown = null;
  async function refresh() {
    const { logs, version } = await source.list();
    const wasEmpty = !steps.names.length;
    steps.update(logs);
    offer("step", steps.names);
    // The first page of episodes comes before the summary, which takes longer on a large run.
    const episodes = wasEmpty && browser.show();
    if (isServed) await Promise.race([episodes, new Promise((resolve) => setTimeout(resolve, 1000))]);
    if (version === shown) return;
    showSummary(await source.summary());
    if (shown === null && location.hash.length > 1) byId("browser").scrollIntoView();
    shown = version;
  }
  do {
    byId("live").textContent = await refresh().then(
      () => (isServed ? "This page follows the run." : ""),
      (error) => error.message,
    );
    document.body.dataset.ready = true;
  } while (isServed && (await new Promise((resolve) => setTimeout(resolve, POLL, true))));
});
