// The episode browser. All of its state is in the address, so that a link, a reload and Back keep it.

const PAGE = 20;
const ALL_STEPS = "all";
const CONTROLS = ["step", ...Object.keys(FILTERS), "sort", "text"];
const TYPING_PAUSE = 200;

const stateOf = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressWith(changes) {
  const kept = Object.entries({ ...stateOf(), episode: "", group: "", shown: "", ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(kept)}`;
}

const go = (changes, how = "pushState") => history[how](null, "", addressWith(changes));

// Add names to a menu, which keeps those that it has.
function offer(menu, names) {
  const known = new Set([...byId(menu).options].map(({ value }) => value));
  for (const name of new Set(names)) if (!known.has(name)) byId(menu).append(new Option(name, name));
}

class Browser {
  #search = null;
  #cards = new Map();
  #limit = PAGE;
  #latest;
  #reading = Promise.resolve();

  constructor(steps, sample) {
    Object.assign(this, { steps, sample });
    byId("step").append(new Option(ALL_STEPS));
    for (const name of Object.keys(FILTERS)) byId(name).append(new Option(name === "failure" ? "no filter" : "all", ""));
    byId("sort").append(new Option("log order", ""));
    offer("sort", SORTS.keys());
    offer("failure", [ANY_FAILURE]);
    if (sample) {
      byId("sampled").hidden = false;
      byId("sampled").textContent =
        `This file holds a sample: ${plural(sample.episodes, "episode")} from ${sample.logs} of ${plural(sample.of, "log")}. ` +
        "To see and search all of them, run verl-arena view on the run folder.";
    }
    this.#listen();
  }

  #listen() {
    for (const name of CONTROLS.slice(0, -1)) byId(name).addEventListener("change", () => (go({ [name]: byId(name).value }), this.show()));
    let typing;
    byId("text").addEventListener("input", () => {
      // One entry in the history for a search, and not one for each letter.
      go({ text: byId("text").value }, stateOf().text ? "replaceState" : "pushState");
      byId("browser").ariaBusy = true;
      this.#search = null;
      clearTimeout(typing);
      typing = setTimeout(() => this.show(), TYPING_PAUSE);
    });
    byId("widen").addEventListener("click", () => {
      const { episode, group } = stateOf();
      go(episode || group ? {} : { step: ALL_STEPS });
      byId("step").focus();
      this.show();
    });
    byId("more").addEventListener("click", async () => {
      const firstNew = byId("episodes").children.length;
      this.#limit = firstNew + PAGE;
      go({ shown: this.#limit }, "replaceState");
      await this.#fill(this.#search);
      byId("episodes").children[firstNew]?.focus();
    });
    addEventListener("popstate", () => this.show());
  }

  async show() {
    const query = stateOf();
    const linked = query.episode ?? query.group;
    const { names } = this.steps;
    // It is chosen once, so that a live run's new steps do not move the reader.
    const latest = (this.#latest ??= names.findLast((name) => name.startsWith("train ")) ?? names.at(-1));
    // A search looks in every step, unless one has been chosen.
    const step = linked ? (this.steps.holding(linked) ?? ALL_STEPS) : (query.step ?? (query.text || !latest ? ALL_STEPS : latest));
    for (const name of CONTROLS) {
      const value = name === "step" ? step : (query[name] ?? "");
      if (name !== "text") offer(name, [value]);
      if (byId(name).value !== value) byId(name).value = value;
    }
    const isFiltered = CONTROLS.slice(1).some((name) => query[name]);
    byId("widen").hidden = !linked && (step === ALL_STEPS || !isFiltered);
    byId("widen").textContent = linked ? "Back to the list" : "Look in all steps";
    byId("more").hidden = true;
    byId("episodes").replaceChildren();
    byId("damage").replaceChildren();
    this.#cards.clear();
    this.#limit = Number(query.shown) || PAGE;

    const chosen = step === ALL_STEPS ? names.toReversed() : [step];
    const search = (this.#search = new Search(this.steps, chosen, query));
    await (linked ? this.#showLinked(search, linked) : this.#fill(search));
  }

  async #showLinked(search, id) {
    byId("browser").ariaBusy = true;
    const { episodes, damage } = await this.steps.read(this.steps.holding(id));
    if (search !== this.#search) return;
    const episode = episodes.find((each) => each.id === id);
    const look = { source: this.steps.source };
    byId("damage").replaceChildren(...damage.map(remark));
    if (!episode) {
      byId("count").textContent = this.sample ? `This file does not hold ${id}. The same link opens it in verl-arena view.` : `The run has no episode ${id}.`;
    } else if (search.query.episode) {
      byId("count").textContent = `Episode ${id}`;
      byId("episodes").append(episodeCard(episode, look));
    } else {
      const group = episodes.filter(({ problem }) => problem.id === episode.problem.id);
      byId("count").textContent = `${plural(group.length, "episode")} of one problem in ${stepName(episode)}`;
      byId("episodes").append(groupCard(group, look));
    }
    byId("browser").ariaBusy = false;
    byId("browser").scrollIntoView();
    byId("episodes").firstChild?.focus({ preventScroll: true });
  }

  // Read until the page is full, and show the results so far after each step. One search reads at a time.
  #fill(search) {
    const fill = async () => {
      while (search && search === this.#search) {
        const isBusy = search.needsMore(this.#limit);
        this.#render(search, isBusy);
        if (!isBusy) return;
        const episodes = await search.advance();
        for (const [name, namesOf] of Object.entries(FILTERS)) offer(name, episodes.flatMap((episode) => namesOf(episode)));
        // A step from the cache would otherwise leave the page no time to answer.
        await new Promise((resolve) => setTimeout(resolve));
      }
    };
    byId("browser").ariaBusy = true;
    this.#reading = this.#reading.then(fill).catch((error) => {
      byId("damage").append(remark(`These episodes cannot be shown: ${error.message}`));
      byId("browser").ariaBusy = false;
    });
    return this.#reading;
  }

  #render(search, isBusy) {
    const look = { source: this.steps.source, pattern: search.pattern, role: search.query.role };
    const page = search.matches.slice(0, this.#limit);
    const list = byId("episodes");
    // Cards that stay are not touched, so that what is open or has the focus stays so.
    const kept = new Set(page);
    for (const [episode, card] of this.#cards) if (!kept.has(episode)) card.remove(), this.#cards.delete(episode);
    page.forEach((episode, place) => {
      if (this.#cards.has(episode)) return;
      this.#cards.set(episode, list.insertBefore(episodeCard(episode, look), list.children[place] ?? null));
      revealHits(this.#cards.get(episode));
    });
    byId("more").hidden = search.matches.length <= this.#limit;
    byId("damage").replaceChildren(...search.damage.map(remark));
    byId("count").textContent = countOf(search, isBusy);
    byId("browser").ariaBusy = isBusy;
  }
}

function countOf({ names, done, found, seen, matches, isComplete }, isBusy) {
  if (!names.length) return "No episode has been logged yet.";
  if (!done) return "Reading…";
  const scope = isComplete ? "" : ` in the last ${done} of ${plural(names.length, "step")}`;
  const cut = matches.length < found ? `, of which the first ${matches.length.toLocaleString("en")} can be shown` : "";
  return `${found.toLocaleString("en")} of ${plural(seen, "episode")}${scope}${cut}${isBusy ? ". Reading on…" : ""}`;
}
