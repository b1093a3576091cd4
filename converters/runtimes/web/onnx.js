// ONNX Runtime in a page. See `page.js` for the settings.
import { download } from "./download.js";

let ort;

export async function start({ backend, imported, assets: [wasm], locate }) {
  if (ort) return;
  if (backend === "webgpu" && !(await navigator.gpu?.requestAdapter())) {
    throw new Error("This browser has no WebGPU adapter.");
  }
  // Fetched here, since the runtime never starts again once its own download has failed.
  imported.env.wasm.wasmBinary = await download(wasm, locate(wasm));
  ort = imported;
  ort.env.wasm.numThreads = 1;
  // It compiles its WebAssembly for the first model, even for this one, which it then refuses.
  await ort.InferenceSession.create(new Uint8Array(), { executionProviders: [backend], logSeverityLevel: 4 }).catch(() => {});
}

export async function open(read, entries, { backend, verbose }) {
  const sessions = new Map();
  const weights = new Map();
  for (const [name, { file, data = [] }] of Object.entries(entries)) {
    for (const path of data) if (!weights.has(path)) weights.set(path, await read(path));
    const session = await ort.InferenceSession.create(await read(file), {
      executionProviders: [backend],
      externalData: data.map((path) => ({ path, data: weights.get(path) })),
      logSeverityLevel: verbose ? 0 : 3,
    });
    sessions.set(name, session);
  }
  return {
    async run(entry, tensors) {
      const session = sessions.get(entry);
      const feed = tensors.map((x, i) => [session.inputNames[i], new ort.Tensor(x.dtype, x.data, x.shape)]);
      const found = await session.run(Object.fromEntries(feed), { logSeverityLevel: 3 });
      return session.outputNames.map((name) => {
        const { type, dims, data } = found[name];
        return { dtype: type, shape: [...dims], data };
      });
    },
    async dispose() {
      for (const session of sessions.values()) await session.release();
    },
  };
}
