// Drawing a chart. A line has points [step, value], and may have a band of [step, low, high].

const COLOURS = ["#2a78d6", "#e0701a", "#1a9e74", "#c04fa0", "#8a6fdf", "#a88a12", "#d6453d", "#1aa3b8"];
const DASHES = [[], [7, 4], [2, 3], [10, 3, 2, 3]];
const MARKERS = ["circle", "rectRot", "triangle", "rect"];
const FEW_POINTS = 20;
const dark = matchMedia("(prefers-color-scheme: dark)");

// Beyond the list, hues at the golden angle never repeat.
const colourOf = (index) => COLOURS[index] ?? `hsl(${Math.round((index * 137.5) % 360)}, 55%, 50%)`;
const faint = (colour, alpha) => Chart.helpers.color(colour).alpha(alpha).rgbString();
const exact = (value, share) => (share ? `${number(100 * value, 2)}%` : number(value));

const areEqual = (a, b) =>
  a.points.length === b.points.length && a.points.every(([x, y], n) => x === b.points[n][0] && y === b.points[n][1]);

// A band is an area only if it is known at every point. Between sampled steps an area would be a guess.
const isArea = ({ points, band }) => band.length > 1 && band.length === points.length;

// A moving average that is centred on each point, so that it does not lag. It narrows towards the ends.
function smoothed(points, window) {
  const sums = [0];
  for (const [, value] of points) sums.push(sums.at(-1) + value);
  const reach = Math.floor(window / 2);
  return points.map(([step], n) => {
    const [from, to] = [Math.max(0, n - reach), Math.min(points.length, n + reach + 1)];
    return [step, (sums[to] - sums[from]) / (to - from)];
  });
}

// A line of few points, such as a validation's, is never smoothed.
const isSmoothed = ({ points }, { window }) => window > 1 && points.length > FEW_POINTS;

function datasets(lines, view) {
  const asData = (points, side = 1) => points.map((point) => ({ x: point[0], y: point[side] }));
  const shown = [...lines.entries()].filter(([, line]) => !view.hidden.has(line.name));
  const curves = shown.map(([index, line]) => {
    // Earlier lines are wider and lie below, so that equal ones stay visible.
    const above = Math.min(3, shown.filter(([other, twin]) => other > index && areEqual(twin, line)).length);
    const smooth = isSmoothed(line, view);
    return {
      label: line.name,
      data: asData(smooth ? smoothed(line.points, view.window) : line.points),
      borderColor: colourOf(index),
      backgroundColor: colourOf(index),
      borderWidth: (line.points.length > 300 && !smooth ? 1 : 1.8) + 2.2 * above,
      borderDash: DASHES[index % DASHES.length],
      pointStyle: MARKERS[index % MARKERS.length],
      pointRadius: line.points.length > FEW_POINTS ? 0 : 2.5 + 1.2 * above,
      order: -index,
    };
  });
  const behind = shown.flatMap(([index, line]) => {
    const plain = { pointRadius: 0, order: 1 };
    if (isSmoothed(line, view)) return [{ ...plain, data: asData(line.points), borderWidth: 1, borderColor: faint(colourOf(index), 0.16) }];
    if (!isArea(line)) return [];
    const area = { ...plain, borderWidth: 0, backgroundColor: faint(colourOf(index), 0.14) };
    return [1, 2].map((side) => ({ ...area, data: asData(line.band, side), fill: side === 1 ? "+1" : false }));
  });
  return [...curves, ...behind];
}

const withBars = (lines, view) =>
  [...lines.entries()].filter(([, line]) => !view.hidden.has(line.name) && !isArea(line) && !isSmoothed(line, view));

// The step that is being read, and a bar for each interval that is not part of an area.
function drawMarks({ ctx, scales: { x, y }, chartArea }, lines, view) {
  const stroke = (colour, step, top, bottom) => {
    ctx.beginPath();
    ctx.strokeStyle = colour;
    ctx.lineWidth = 1;
    ctx.moveTo(x.getPixelForValue(step), top);
    ctx.lineTo(x.getPixelForValue(step), bottom);
    ctx.stroke();
  };
  if (view.step !== null) stroke("#888", view.step, chartArea.top, chartArea.bottom);
  for (const [index, { band }] of withBars(lines, view)) {
    const colour = faint(colourOf(index), band.length > FEW_POINTS ? 0.2 : 0.8);
    for (const [step, low, high] of band) stroke(colour, step, y.getPixelForValue(low), y.getPixelForValue(high));
  }
}

function scales({ lines, share }, steps, view) {
  const look = {
    grid: { color: () => (dark.matches ? "#343942" : "#e6e9ee") },
    border: { display: false },
  };
  const ticks = { color: () => (dark.matches ? "#a3abb8" : "#59616d"), font: { size: 11 }, includeBounds: false, maxTicksLimit: 6 };
  const ends = withBars(lines, view).flatMap(([, { band }]) => band.flatMap(([, ...sides]) => sides));
  const isNeverNegative = lines.every(({ points, band }) => [...points, ...band].every(([, value]) => value >= 0));
  const isZero = lines.every(({ points, band }) => [...points, ...band].every((point) => point.at(-1) === 0));
  return {
    x: { ...look, type: "linear", min: 0, max: Math.max(1, steps), ticks: { ...ticks, precision: 0, maxRotation: 0 } },
    y: {
      ...look,
      beginAtZero: isNeverNegative && !view.large,
      suggestedMin: ends.length ? Math.min(...ends) : undefined,
      suggestedMax: isZero ? 1 : ends.length ? Math.max(...ends) : undefined,
      ticks: { ...ticks, callback: (value) => exact(value, share) },
    },
  };
}

function draw(canvas, entry, steps, view) {
  return new Chart(canvas, {
    type: "line",
    data: { datasets: datasets(entry.lines, view) },
    plugins: [{ id: "marks", afterDatasetsDraw: (drawn) => drawMarks(drawn, entry.lines, view) }],
    options: {
      animation: false,
      parsing: false,
      events: [],
      maintainAspectRatio: false,
      clip: 8,
      layout: { padding: { right: 8, top: 4 } },
      plugins: { legend: { display: false }, tooltip: { enabled: false } },
      scales: scales(entry, steps, view),
    },
  });
}

dark.addEventListener("change", () => Object.values(Chart.instances).forEach((drawn) => drawn.update()));
