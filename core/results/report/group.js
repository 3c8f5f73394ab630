// A problem's episodes of one step, side by side. In training these are what the advantages compare.

// A role's values in one episode, each once. Its turns mostly share one.
function roleCell(episode, role, field, format) {
  const values = [...new Set(turnsOf(episode, role).flatMap((turn) => turn[field] ?? []))];
  return values.length ? html("span", "", ...values.flatMap((value, n) => [n && ", ", format(value)])) : "-";
}

function groupTable(episodes) {
  const turns = episodes.flatMap((episode) => episode.turns);
  const rolesWith = (field) => [...new Set(turns.filter((turn) => turn[field] !== null).map((turn) => turn.role))];
  const columns = [
    ["outcome", outcomeTag],
    episodes.some(({ score }) => score !== null) && ["score", ({ score }) => (score === null ? "-" : number(score))],
    ...rolesWith("reward").map((role) => [`${role} reward`, (episode) => roleCell(episode, role, "reward", signed)]),
    ...rolesWith("advantage").map((role) => [`${role} advantage`, (episode) => roleCell(episode, role, "advantage", advantageOf)]),
    ["tokens", (episode) => String(lengthsOf(episode, {})[0])],
  ].filter(Boolean);
  const rows = episodes.map((episode) => [linkTo({ episode: episode.id }, episode.id, ""), ...columns.map(([, cell]) => cell(episode))]);
  const flat = rolesWith("advantage").filter((role) => turns.every((turn) => turn.role !== role || !turn.advantage));
  return [
    table(["episode", ...columns.map(([name]) => name)], rows, { stacks: false }),
    ...flat.map((role) => remark(`Every advantage of the ${role} is 0, so this group gives it no gradient.`)),
  ];
}

// A column for each episode, and a row for each turn.
function groupGrid(episodes, look) {
  const rows = Math.max(...episodes.map(({ turns }) => turns.length)) + 2;
  const columns = episodes.map((episode) => {
    const head = html("div", "", outcomeTag(episode), linkTo({ episode: episode.id }, episode.id, "link"), facts(...episodeFacts(episode)));
    const turns = episode.turns.map((turn) => turnCard(turn, turnTitle(episode, turn), look));
    const column = html("div", "column", head, ...turns, html("div", "", ...afterTurns(episode, look)));
    column.style.gridRow = `span ${rows}`;
    return column;
  });
  const grid = html("div", "side-by-side scrolls", ...columns);
  grid.style.gridTemplateRows = `repeat(${rows}, auto)`;
  return Object.assign(grid, { tabIndex: 0, role: "group", ariaLabel: "The group's episodes, side by side" });
}

function groupCard(episodes, look) {
  const card = html("article", "", problemBlock(episodes[0], look), ...groupTable(episodes), groupGrid(episodes, look));
  return Object.assign(card, { tabIndex: -1 });
}
