// Loads the model, checks each call, and runs the calls one at a time, in the order they were made.
import * as engine from "./engine.js";
import { download } from "./runtime/download.js";
import { ARRAYS } from "./runtime/wire.js";

const { runtime, release } = engine;
// A runtime serves one call at a time, so all of a page's packages share this queue.
const queue = (globalThis[Symbol.for("jaxcross.queue")] ??= { last: Promise.resolve() });

function enqueue(work) {
  const done = queue.last.then(work);
  queue.last = done.then(() => {}, () => {}); // An error belongs to its own caller alone.
  return done;
}

/** The address of a file in a folder, which is given as itself or as a JSON file in it. */
function within(folder, file) {
  const url = new URL(folder, globalThis.location?.href ?? `file://${globalThis.process.cwd()}/`);
  if (!/\/$|\.json$/.test(url.pathname)) url.pathname += "/";
  return new URL(file, url);
}

function runtimeFile(modules, file) {
  if (modules) return within(modules, file);
  if (file in engine.RUNTIME_FILES) return engine.RUNTIME_FILES[file];
  throw new Error(`This browser needs ${file}, which was not checked. To use it, serve node_modules/ and give load { modules }.`);
}

/** Loads the model, in the runtime and on the back end that it was checked on. */
export async function open(options = {}) {
  const { model, modules } = typeof options === "string" || options instanceof URL ? { model: options } : options;
  const settings = { ...engine.SETTINGS, locate: (file) => runtimeFile(modules, file) };
  const downloads = {};
  const read = (path) => {
    const file = path.replace(/[^/]+\/\.\.\//, ""); // The graphs of entry points share the files above them.
    return (downloads[file] ??= download(file, model ? within(model, file) : engine.MODEL_FILES[file]));
  };
  // Outside the queue, so that a model that is working need not wait for these downloads.
  const fetched = Promise.allSettled(Object.keys(engine.MODEL_FILES).map(read));
  await Promise.all([fetched, enqueue(() => runtime.start(settings))]);
  const layout = engine.HAS_STATE ? JSON.parse(new TextDecoder().decode(await read("state.json"))) : { state: [], entries: {} };
  return enqueue(async () => new Model(await runtime.open(read, engine.GRAPHS, settings), layout));
}

/** Checks the inputs as they are now, and gives copies that can wait in the queue. */
function accept(entry, tensors) {
  const copies = [];
  try {
    for (const [index, port] of engine.ENTRIES[entry].inputs.entries()) {
      const given = tensors[index]?.shape;
      if (!given) throw new TypeError(`${port.name} must be a tensor, which has a shape.`);
      if (given.length !== port.shape.length || port.shape.some((size, axis) => typeof size === "number" && size !== given[axis])) {
        throw new RangeError(`${port.name} has the shape (${given}). It must be (${port.shape}).`);
      }
      copies.push(engine.copyOf(tensors[index], port));
    }
    return copies;
  } catch (error) {
    release(copies);
    throw error;
  }
}

/** `initial` is the base64 of a whole leaf, or of one element that fills it. */
function initialValue({ initial, shape, dtype }) {
  const values = new ARRAYS[dtype](Uint8Array.from(atob(initial), (c) => c.charCodeAt(0)).buffer);
  const length = shape.reduce((a, b) => a * b, dtype === "complex64" ? 2 : 1);
  return engine.toTensor({ dtype, shape, data: new ARRAYS[dtype](length).map((_, i) => values[i % values.length]) });
}

/** The model's graphs and its state. Its methods are called from the queue only. */
class Model {
  constructor(graphs, layout) {
    Object.assign(this, { graphs, layout, state: layout.state.map(initialValue) });
  }

  async call(entry, inputs) {
    const { reads = [], writes = [] } = this.layout.entries[entry] ?? {};
    let [outputs, spent] = [[], inputs];
    try {
      this.check(entry, inputs);
      outputs = await engine.run(this.graphs, entry, [...inputs, ...reads.map((leaf) => this.state[leaf])]);
      spent = [...inputs, ...writes.map((leaf) => this.state[leaf])];
      writes.forEach((leaf, index) => (this.state[leaf] = outputs.at(index - writes.length)));
      return outputs.slice(0, outputs.length - writes.length);
    } finally {
      release(spent.filter((tensor) => !outputs.includes(tensor)));
    }
  }

  check(entry, inputs) {
    if (!this.graphs) throw new Error("The session has been disposed of. Call load for a new one.");
    const { inputs: ports, conditions } = engine.ENTRIES[entry];
    const shapes = ports.map(({ axes }, index) => axes.map((axis) => inputs[index].shape[axis]));
    const position = (argument, element) => {
      const values = Array.from(engine.valuesOf([...inputs, ...this.state][argument]), Number);
      return element < 0 ? values.reduce((a, b) => Math.max(a, b)) : values[element];
    };
    for (const [holds, message] of conditions) {
      if (!holds(shapes, position)) throw new RangeError(`${message}. The shapes are ${JSON.stringify(shapes)}.`);
    }
  }

  reset() {
    release(this.state);
    this.state = this.graphs ? this.layout.state.map(initialValue) : [];
  }

  async dispose() {
    release(this.state);
    await this.graphs?.dispose();
    this.graphs = null;
  }
}

/** Carries the state from call to call. index.js adds a method for each entry point. */
export class BaseSession {
  #model;

  constructor(model) {
    this.#model = model;
  }

  async _call(entry, tensors) {
    const inputs = accept(entry, tensors);
    return enqueue(() => this.#model.call(entry, inputs));
  }

  /** Goes back to the initial state, after the calls that were made before. */
  reset() {
    return enqueue(() => this.#model.reset());
  }

  /** Frees the state and the weights, after the calls that were made before. */
  dispose() {
    return enqueue(() => this.#model.dispose());
  }
}

// The model that `predict` runs, the options of the last load, and that load while it is under way.
const shared = { model: null, options: undefined, loading: null };

/** Replaces the model that `predict` runs, and gives its graphs. If that fails, the earlier one stays. */
export function loadShared(options) {
  const loading = Promise.allSettled([open(options), shared.loading]).then(([{ value: model, reason }]) => {
    if (!model) throw reason;
    return enqueue(async () => {
      const old = shared.model;
      shared.model = model;
      if (engine.OWNS_GRAPHS) await old?.dispose();
      return model.graphs;
    });
  });
  const end = () => shared.loading === loading && (shared.loading = null);
  loading.then(end, end);
  Object.assign(shared, { options, loading });
  return loading;
}

/** Runs the shared model, after the loads that were begun before. If none has succeeded, it tries again. */
export async function callShared(entry, tensors) {
  const inputs = accept(entry, tensors);
  const loading = shared.loading ?? (shared.model ? null : loadShared(shared.options));
  try {
    if (loading) await loading;
  } catch (error) {
    if (!shared.model) {
      release(inputs);
      throw error;
    }
  }
  return enqueue(() => shared.model.call(entry, inputs));
}
