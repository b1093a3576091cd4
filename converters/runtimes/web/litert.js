// LiteRT.js in a page. See `page.js` for the settings.
import { Tensor, getGlobalLiteRtPromise, getWebGpuDevice, loadAndCompile, loadLiteRt, supportsFeature } from "@litertjs/core";

import { download } from "./download.js";

async function loadBuild(backend, locate) {
  // Only with JSPI can it leave some ops to the CPU. Without, it moves the whole model there.
  const jspi = backend === "webgpu" && "Suspending" in WebAssembly ? "jspi_" : "";
  const build = `@litertjs/core/wasm/litert_wasm_${(await supportsFeature("relaxedSimd")) ? jspi : "compat_"}internal`;
  const [wasmBinary] = await Promise.all([`${build}.wasm`, `${build}.js`].map((file) => download(file, locate(file))));
  globalThis.Module = { wasmBinary }; // Or the script would look beside itself, where a bundler leaves nothing.
  return loadLiteRt(locate(`${build}.js`).href);
}

export async function start({ backend, locate }) {
  await (getGlobalLiteRtPromise() ?? loadBuild(backend, locate));
  if (backend === "webgpu" && !getWebGpuDevice()) {
    throw new Error("This browser has no WebGPU adapter.");
  }
}

export async function open(read, entries, { backend, float16 }) {
  const model = await loadAndCompile(await read(Object.values(entries)[0].file), {
    accelerator: backend,
    gpuOptions: { precision: float16 ? "fp16" : "fp32" },
  });
  return {
    fullyDelegated: model.options.accelerator === backend && model.isFullyAccelerated,
    async run(entry, tensors) {
      const { inputs, outputs } = entries[entry];
      const feed = Object.fromEntries(tensors.map((x, i) => [inputs[i], new Tensor(x.data, x.shape)]));
      let found = {};
      try {
        found = await model.run(entry, feed);
        const results = [];
        for (const y of outputs.map((name) => found[name])) {
          const shape = [...y.type.layout.dimensions];
          results.push({ dtype: y.type.dtype, shape, data: await y.data() });
        }
        return results;
      } finally {
        for (const tensor of [...Object.values(feed), ...Object.values(found)]) tensor.delete();
      }
    },
    dispose: () => model.delete(),
  };
}
