// Answers `remote/session.py`, in Node or in a page.

const models = new Map();

// `runtime` has `start(settings)` and `open(read, entries, settings)`. `reader(request)` gives the
// function that reads the files of a model.
export function commands(runtime, reader) {
  const known = {
    async start({ settings }) {
      return { models: models.size, ...(await runtime.start(settings)) };
    },

    async load(request) {
      const { id, entries, settings } = request;
      await runtime.start(settings);
      models.set(id, { model: await runtime.open(reader(request), entries, settings), state: [] });
    },

    async run({ id, entry, tensors, count, reads, writes }) {
      const { model, state } = models.get(id);
      const inputs = [...tensors, ...reads.map((index) => state[index])];
      const seconds = [];
      let outputs;
      while (seconds.length < count) {
        const start = performance.now();
        outputs = await model.run(entry, inputs);
        seconds.push((performance.now() - start) / 1000);
      }
      outputs.splice(outputs.length - writes.length).forEach((y, i) => (state[writes[i]] = y));
      return { seconds, tensors: outputs };
    },

    async set_state({ id, tensors }) {
      models.get(id).state = tensors;
    },

    async get_state({ id }) {
      return { tensors: models.get(id).state };
    },

    async facts({ id }) {
      return { delegated: models.get(id).model.fullyDelegated ? 1 : null };
    },

    async dispose({ id }) {
      const loaded = models.get(id);
      models.delete(id);
      await loaded?.model.dispose();
    },
  };
  return (request) =>
    known[request.command](request).then(
      (reply) => reply ?? {},
      (error) => ({
        error: String(error?.message ?? error),
        // After a trap or a C++ exception, the WebAssembly heap cannot be trusted.
        fatal: !(error instanceof Error) || error instanceof WebAssembly.RuntimeError,
      }),
    );
}
