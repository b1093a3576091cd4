// A tab's end of `browser_server.js`. It also watches the console and the GPU, to say where a
// model ran.
//
// A runtime's script imports no back end and knows no address, so that a bundler ships only what a
// package names. Its settings bring `imported`, the back end's module, `assets`, the files of
// node_modules that it needs, and `locate`, which gives the URL of such a file.
import { commands } from "./commands.js";
import { download } from "./download.js";
import { decode, encode } from "./wire.js";

const log = [];
const faults = [];
const readBack = new Set();
let adapter = "";
let answer;

for (const level of ["debug", "log", "info", "warn", "error"]) {
  console[level] = (...words) => log.push(...words.join(" ").split("\n"));
}

// WebGPU reports a shader that does not compile as an event, and the result is then zeros.
function watchWebGpu() {
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function (...given) {
    const device = await requestDevice.apply(this, given);
    device.addEventListener("uncapturederror", ({ error }) => faults.push(error.message));
    device.lost.then((lost) => lost.reason === "destroyed" || faults.push(lost.message));
    return device;
  };
}

async function adapterOf(backend) {
  if (backend === "webgpu") {
    const found = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
    if (!found) throw new Error("This browser has no WebGPU adapter.");
    watchWebGpu();
    const { vendor, architecture, description, isFallbackAdapter } = found.info;
    return description || `${vendor} ${architecture}${isFallbackAdapter ? " (software)" : ""}`;
  }
  if (backend !== "webgl") return "WebAssembly";
  const gl = document.createElement("canvas").getContext("webgl2");
  if (!gl) throw new Error("This browser has no WebGL 2 adapter.");
  return gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL);
}

// A TensorFlow.js kernel that computes on the CPU has to read its operands back.
async function watchKernels(name) {
  const tf = await import("@tensorflow/tfjs-core");
  const backend = tf.backend();
  const { readSync } = backend;
  let running = null;
  backend.readSync = function (id) {
    const { texture, resource } = (this.texData ?? this.tensorMap).get(id);
    if (running && (texture || resource)) readBack.add(running);
    return readSync.call(this, id);
  };
  for (const kernel of tf.getKernelsForBackend(name)) {
    const { kernelFunc, kernelName } = kernel;
    kernel.kernelFunc = (given) => {
      running = kernelName;
      try {
        return kernelFunc(given);
      } finally {
        running = null;
      }
    };
  }
}

async function begin(settings) {
  const { library, backend } = settings;
  adapter = await adapterOf(backend);
  const runtime = await import(`./${library}.js`);
  await runtime.start(settings);
  if (library === "tfjs" && backend !== "wasm") await watchKernels(backend);
  const reader = ({ id }) => (file) => download(file, new URL(`../models/${id}/${file}`, location));
  return commands(runtime, reader);
}

async function reply(bytes) {
  let offset = 0;
  const request = decode((count) => bytes.slice(offset, (offset += count)));
  request.settings.imported = await import(request.settings.module);
  request.settings.locate = (file) => new URL(`../node_modules/${file}`, location);
  if (request.command === "load") readBack.clear();
  const found = await (await (answer ??= begin(request.settings)))(request);
  if (faults.length) Object.assign(found, { error: faults[0], fatal: true });
  const facts = { adapter, read_back: [...readBack], log: log.splice(0) };
  // After an error, the GPU's device may be lost.
  const spent = found.fatal || (found.error && request.settings.backend !== "wasm");
  const body = joined(encode({ ...found, ...facts, fatal: false }));
  return { body, headers: spent ? { Spent: "true" } : {} };
}

// A Blob would pass through the browser's own process, and reading one back can fail.
function joined(parts) {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

// Each reply is posted, and the response to that is the next request.
export async function serve(tab) {
  for (let last = {}; ; ) {
    const response = await fetch(`../tabs/${tab}`, { method: "POST", ...last });
    last = await reply(new Uint8Array(await response.arrayBuffer()));
  }
}
