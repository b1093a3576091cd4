// TensorFlow.js in a page or in a package. See `page.js` for the settings.
import * as tf from "@tensorflow/tfjs-core";
import { loadGraphModel } from "@tensorflow/tfjs-converter";

import { download } from "./download.js";
import { graphModels } from "./graph_models.js";

const models = graphModels(tf, loadGraphModel);

export const { open, toTensor, fromTensor } = models;

export async function start(settings) {
  const { backend, float16, imported, assets: [wasm], locate } = settings;
  if (tf.getBackend() === backend) return models.start(settings);
  if (backend === "wasm" && globalThis.location) {
    // Fetched here, since the back end never starts again once its own download has failed.
    const bytes = await download(wasm, locate(wasm));
    const url = URL.createObjectURL(new Blob([bytes], { type: "application/wasm" }));
    const builds = ["", "-simd", "-threaded-simd"].map((kind) => [`tfjs-backend-wasm${kind}.wasm`, url]);
    imported.setWasmPaths(Object.fromEntries(builds));
    tf.env().set("WASM_HAS_MULTITHREAD_SUPPORT", false);
  } else if (backend === "webgl") {
    tf.env().set("SOFTWARE_WEBGL_ENABLED", true);
    if (float16) tf.env().set("WEBGL_FORCE_F16_TEXTURES", true);
  }
  return models.start(settings);
}
