// TensorFlow.js in a page. `modules` is the address of the folder node_modules.
import * as tf from "@tensorflow/tfjs-core";
import { loadGraphModel } from "@tensorflow/tfjs-converter";

import { graphModels } from "./graph_models.js";

const models = graphModels(tf, loadGraphModel);

export const open = models.open;

export async function start(settings) {
  const { backend, float16, modules } = settings;
  if (tf.getBackend() === backend) return models.start(settings);
  if (backend === "wasm") {
    const wasm = await import("@tensorflow/tfjs-backend-wasm");
    wasm.setWasmPaths(`${modules}@tensorflow/tfjs-backend-wasm/dist/`);
    tf.env().set("WASM_HAS_MULTITHREAD_SUPPORT", false);
  } else if (backend === "webgl") {
    await import("@tensorflow/tfjs-backend-webgl");
    tf.env().set("SOFTWARE_WEBGL_ENABLED", true);
    if (float16) tf.env().set("WEBGL_FORCE_F16_TEXTURES", true);
  } else {
    await import("@tensorflow/tfjs-backend-webgpu");
  }
  return models.start(settings);
}
