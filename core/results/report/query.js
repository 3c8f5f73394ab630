// Filtering, searching and sorting episodes, one step after another.

const ANY_FAILURE = "any";
const MAX_SORTED = 2000;
// A search that has filled its page reads on for so many characters, so that a small run gets an exact count.
const COUNTED_CHARACTERS = 2 ** 24;

function winner(outcomes) {
  const roles = Object.keys(outcomes);
  const best = Math.max(...Object.values(outcomes));
  const winners = roles.filter((role) => outcomes[role] === best);
  if (winners.length < roles.length) return `${winners.join(" and ")} won`;
  return roles.length > 1 ? "draw" : "played";
}

// Of an episode, or of a turn's grade.
function outcome(graded) {
  if (graded.failure) return "failed";
  if (graded.ending) return graded.ending;
  if (graded.outcomes) return winner(graded.outcomes);
  if (graded.score === null) return "unscored";
  if (graded.correct === null) return "scored";
  if (graded.correct) return "correct";
  return graded.score > 0 ? "partial credit" : "wrong";
}

const turnsOf = (episode, role) => (role ? episode.turns.filter((turn) => turn.role === role) : episode.turns);
const callsOf = (message) => (message.tool_calls ?? []).map((call) => `${call.function.name}(${call.function.arguments})`);
const isNumber = (value) => typeof value === "number" || typeof value === "boolean";

function failuresOf(episode, role) {
  const ofTurn = (turn) => [
    turn.truncated && "cut off",
    (turn.calls?.some((call) => !call.valid) || turn.notes.invalid_calls) && "failed tool call",
    turn.notes.missed_format && "missed format",
    turn.notes.first_error && "first error",
  ];
  const own = [episode.failure?.kind, episode.ending, episode.details.timeout && "reward timeout"];
  return [...own, ...turnsOf(episode, role).flatMap(ofTurn)].filter(Boolean);
}

// [name, value] for the named parts of the turns' rewards, and the numbers that the reward function gave beside its score.
function partsOf(episode, role) {
  const turns = turnsOf(episode, role);
  const grades = role ? turns.map((turn) => turn.grade) : [episode];
  const details = grades.flatMap((grade) => Object.entries(grade?.details ?? {})).filter(([name, value]) => name !== "acc" && isNumber(value));
  return [...turns.flatMap((turn) => Object.entries(turn.parts)), ...details];
}

// A role's outcomes are those of its own answers, if they are graded. Partial credit is also wrong.
function outcomesOf(episode, role) {
  const grades = role ? turnsOf(episode, role).flatMap((turn) => turn.grade ?? []) : [];
  const names = (grades.length && !episode.failure ? grades : [episode]).map(outcome);
  return names.includes("partial credit") ? [...names, "wrong"] : names;
}

// For each filter, an episode's names. With a role, the outcomes, failures and reward parts are that role's.
const FILTERS = {
  outcome: outcomesOf,
  failure: (episode, role) => failuresOf(episode, role).flatMap((name) => [ANY_FAILURE, name]),
  role: (episode) => episode.turns.map((turn) => turn.role),
  part: (episode, role) => partsOf(episode, role).flatMap(([name, value]) => (value ? [name] : [])),
  source: ({ problem }) => [problem.source, problem.file].filter(Boolean),
};

// A game that runs on a data set may never look at it.
const usesProblem = ({ outcomes, problem, turns }) =>
  !outcomes || (problem.text && turns.some((turn) => turn.messages.some(({ content }) => content?.includes(problem.text))));

const strings = (values) => Object.values(values ?? {}).filter((value) => typeof value === "string");
const promptTexts = (turn) => turn.messages.flatMap((message) => [message.content, ...callsOf(message)]);
const answerTexts = (turn) => [
  ...(turn.exchanges ?? [turn.text]),
  ...callsOf(turn),
  ...(turn.calls ?? []).flatMap((call) => [call.name, call.argument, call.result]),
  ...strings(turn.notes),
];

// What users and models wrote, and no id, number or label of ours.
function textsOf(episode, role) {
  const turns = [...episode.turns, ...(episode.candidates ?? [])].filter((turn) => !role || turn.role === role);
  const ofTurns = turns.flatMap((turn) => [...(turn.messages ? promptTexts(turn) : []), ...answerTexts(turn)]);
  if (role) return ofTurns;
  const { text, answer } = usesProblem(episode) ? episode.problem : {};
  return [text, answer === undefined ? "" : asText(answer), episode.answer, episode.failure?.message, ...strings(episode.details), ...ofTurns];
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const patternOf = (text) => text && new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
const hasHit = (texts, pattern) => Boolean(pattern) && texts.some((text) => text && pattern.test(text));

function rewardsOf(episode, { role, part }) {
  if (part) return partsOf(episode, role).flatMap(([name, value]) => (name === part ? [Number(value)] : []));
  const rewards = turnsOf(episode, role).flatMap((turn) => turn.reward ?? []);
  if (rewards.length) return rewards;
  // In validation no turn has a reward.
  if (!episode.outcomes) return [episode.score ?? []].flat();
  return Object.entries(episode.outcomes).flatMap(([seat, payoff]) => (seat === (role || episode.match?.role || seat) ? [payoff] : []));
}

const advantagesOf = (episode, { role }) => turnsOf(episode, role).flatMap((turn) => turn.advantage ?? []);
const lengthsOf = (episode, { role }) => [turnsOf(episode, role).reduce((sum, turn) => sum + turn.tokens, 0)];

// An episode is ranked by its most extreme turn. One with no value comes last.
const SORTS = new Map([
  ["highest reward", [rewardsOf, 1]],
  ["lowest reward", [rewardsOf, -1]],
  ["highest advantage", [advantagesOf, 1]],
  ["lowest advantage", [advantagesOf, -1]],
  ["longest", [lengthsOf, 1]],
  ["shortest", [lengthsOf, -1]],
]);

function rankOf(episode, query) {
  const [valuesOf, sign] = SORTS.get(query.sort);
  return Math.max(-Number.MAX_VALUE, ...valuesOf(episode, query).map((value) => sign * value));
}

// One query's progress through some steps. It reads no more of them than its page needs, unless it sorts.
class Search {
  matches = [];
  found = 0;
  seen = 0;
  done = 0;
  damage = [];
  #characters = 0;

  constructor(steps, names, query) {
    Object.assign(this, { steps, names, query, pattern: patternOf(query.text), isSorted: SORTS.has(query.sort) });
  }

  get isComplete() {
    return this.done === this.names.length;
  }

  needsMore(limit) {
    return !this.isComplete && (this.isSorted || this.matches.length <= limit || this.#characters < COUNTED_CHARACTERS);
  }

  // Read the next step, and return all of its episodes.
  async advance() {
    const { episodes, damage, characters } = await this.steps.read(this.names[this.done]);
    const matching = episodes.filter((episode) => this.#accepts(episode));
    this.matches = this.matches.concat(matching);
    if (this.isSorted) {
      const ranked = this.matches.map((episode) => [rankOf(episode, this.query), episode]).sort(([a], [b]) => (a < b) - (a > b));
      this.matches = ranked.slice(0, Math.max(MAX_SORTED, matching.length)).map(([, episode]) => episode);
    }
    this.damage.push(...damage);
    this.found += matching.length;
    this.seen += episodes.length;
    this.#characters += characters;
    this.done += 1;
    return episodes;
  }

  #accepts(episode) {
    const { query, pattern } = this;
    const passes = Object.entries(FILTERS).every(([name, namesOf]) => !query[name] || namesOf(episode, query.role).includes(query[name]));
    return passes && (!pattern || hasHit(textsOf(episode, query.role), pattern));
  }
}
