// Where the episodes come from: logs inside this file, or the server of `verl-arena view`.
// Both give a log's bytes as they are on disk, so all that follows is the same for both.

const CACHED_CHARACTERS = 2 ** 27;
const LONG_INTEGER = /[:,[] ?-?\d{16,}[,\]}]/;

function fileSource({ logs, problems, summary }) {
  const details = new Map(problems.map(([split, id, found]) => [`${split} ${id}`, found]));
  return {
    list: async () => ({ logs }),
    summary: async () => summary,
    problem: async (split, id) => details.get(`${split} ${id}`) ?? {},
    open: async (log) => {
      const bytes = Uint8Array.fromBase64?.(log.gzip) ?? Uint8Array.from(atob(log.gzip), (character) => character.charCodeAt(0));
      return new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    },
  };
}

function serverSource() {
  const get = async (path) => {
    const reply = await fetch(path).catch(() => Promise.reject(new Error("verl-arena view does not answer.")));
    if (!reply.ok) throw new Error((await reply.json().catch(() => ({}))).detail ?? `The server answered ${reply.status}.`);
    return reply;
  };
  return {
    list: async () => (await get("logs")).json(),
    summary: async () => (await get("summary")).json(),
    problem: async (split, id) => (["train", "val"].includes(split) ? (await get(`problem?${new URLSearchParams({ split, id })}`)).json() : {}),
    open: async (log) => {
      const { body } = await get(`logs/${log.id}`);
      return log.compressed ? body.pipeThrough(new DecompressionStream("gzip")) : body;
    },
  };
}

// A ground truth may be an integer that a double cannot hold. Such a one is kept as text.
const keepDigits = (key, value, { source } = {}) => (/^-?\d{16,}$/.test(source) && !Number.isSafeInteger(value) ? source : value);

async function readLog(source, log) {
  const read = { episodes: [], damage: [], characters: 0 };
  let [lines, damaged, unfinished] = [0, 0, []];
  const add = (text) => {
    lines += 1;
    read.characters += text.length;
    if (!text.trim()) return;
    try {
      const episode = JSON.parse(text, LONG_INTEGER.test(text) ? keepDigits : undefined);
      if (!Array.isArray(episode.turns) || !episode.problem) throw new SyntaxError();
      read.episodes.push(Object.assign(episode, { id: `${log.id}-${lines}`, split: log.split, step: log.step }));
    } catch {
      damaged += 1;
    }
  };
  try {
    const reader = (await source.open(log)).pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const [first, ...others] = chunk.value.split("\n");
      unfinished.push(first);
      for (const next of others) {
        add(unfinished.join(""));
        unfinished = [next];
      }
    }
    add(unfinished.join(""));
  } catch (error) {
    read.damage.push(`The log ${log.id} cannot be read from line ${lines + 1} on: ${error.message}`);
  }
  if (damaged) read.damage.push(`The log ${log.id} has ${plural(damaged, "damaged line")}, left out.`);
  return read;
}

const stepName = ({ split, step }) => `${split} ${step}`;

// A run's episodes by step. A step has a log of episodes, of failures, or both. The last that were read stay in memory.
class Steps {
  logs = new Map();
  #cache = new Map();

  constructor(source) {
    this.source = source;
  }

  update(logs) {
    this.logs = Map.groupBy(logs, stepName);
  }

  get names() {
    return [...this.logs.keys()];
  }

  // The step that holds an episode, by the episode's id.
  holding(id) {
    const log = id.replace(/-\d+$/, "");
    return this.names.find((name) => this.logs.get(name).some((each) => each.id === log));
  }

  async read(name) {
    const logs = this.logs.get(name) ?? [];
    const key = logs.map(({ id, version }) => `${id} ${version}`).join();
    const step = this.#cache.get(key) ?? (await this.#load(logs));
    this.#cache.delete(key);
    if (!step.damage.length) this.#cache.set(key, step);
    let held = [...this.#cache.values()].reduce((sum, { characters }) => sum + characters, 0);
    for (const [oldest, { characters }] of this.#cache) {
      if (held <= CACHED_CHARACTERS || oldest === key) break;
      this.#cache.delete(oldest);
      held -= characters;
    }
    return step;
  }

  async #load(logs) {
    const read = await Promise.all(logs.map((log) => readLog(this.source, log)));
    return {
      episodes: read.flatMap(({ episodes }) => episodes),
      damage: read.flatMap(({ damage }) => damage),
      characters: read.reduce((sum, { characters }) => sum + characters, 0),
    };
  }
}
