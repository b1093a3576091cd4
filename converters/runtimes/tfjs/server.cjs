// Runs TensorFlow.js graph models for node.py. Usage: node server.cjs PACKAGES_FOLDER IN OUT
//
// IN and OUT are the descriptors of two pipes. The standard streams will not do: Node makes them
// non-blocking as soon as anything prints.
//
// A message in either direction is a little-endian uint32, a JSON header of that length, and the
// bytes of the tensors that the header lists.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { createRequire } = require("node:module");
const { Worker } = require("node:worker_threads");

const [requests, replies] = process.argv.slice(3).map(Number);

const installed = createRequire(path.join(process.argv[2], "node_modules", "_"));
const tf = installed("@tensorflow/tfjs-core");
const { loadGraphModel } = installed("@tensorflow/tfjs-converter");
installed("@tensorflow/tfjs-backend-cpu");
installed("@tensorflow/tfjs-backend-wasm");

const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
const models = new Map();

// A model in an endless loop never sees its input close, so a thread watches the parent.
new Worker(
  `setInterval(() => process.ppid === ${process.ppid} || process.kill(process.pid, "SIGKILL"), 500)`,
  { eval: true },
).unref();

function readBytes(length) {
  const bytes = new Uint8Array(length);
  for (let filled = 0; filled < length; ) {
    const count = fs.readSync(requests, bytes, filled, length - filled);
    if (count === 0) process.exit(0);
    filled += count;
  }
  return bytes;
}

function writeBytes(view) {
  const bytes = new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
  for (let sent = 0; sent < bytes.length; ) sent += fs.writeSync(replies, bytes, sent);
}

function receive() {
  const length = new DataView(readBytes(4).buffer).getUint32(0, true);
  const request = JSON.parse(new TextDecoder().decode(readBytes(length)));
  for (const tensor of request.tensors) tensor.buffer = readBytes(tensor.bytes).buffer;
  return request;
}

function send({ tensors = [], ...reply }) {
  const listed = tensors.map(({ dtype, shape, data }) => ({ dtype, shape, bytes: data.byteLength }));
  const header = Buffer.from(JSON.stringify({ ...reply, tensors: listed }));
  for (const part of [Uint32Array.of(header.length), header, ...tensors.map((t) => t.data)]) {
    writeBytes(part);
  }
}

function toTensor({ dtype, shape, buffer }) {
  if (dtype === "complex64") {
    const pairs = new Float32Array(buffer);
    const part = (offset) => tf.tensor(pairs.filter((_, i) => i % 2 === offset), shape);
    return tf.tidy(() => tf.complex(part(0), part(1)));
  }
  if (!(dtype in ARRAYS)) throw new Error(`TensorFlow.js has no dtype ${dtype}.`);
  return tf.tensor(new ARRAYS[dtype](buffer), shape, dtype);
}

async function fromTensor(tensor) {
  // A kernel may hold its values in an array of another type than its dtype says.
  const Values = ARRAYS[tensor.dtype] ?? Float32Array;
  const values = await tensor.data();
  const data = values instanceof Values ? values.slice() : Values.from(values);
  return { dtype: tensor.dtype, shape: tensor.shape, data };
}

async function use(backend) {
  if (tf.getBackend() !== backend && !(await tf.setBackend(backend))) {
    throw new Error(`The ${backend} back end of TensorFlow.js does not start.`);
  }
}

// One call as an application makes it: arrays in, finished arrays out.
async function call({ model, inputs, outputs }, tensors) {
  tf.engine().startScope();
  try {
    const feed = Object.fromEntries(tensors.map((tensor, i) => [inputs[i], toTensor(tensor)]));
    const results = [await model.executeAsync(feed, outputs)].flat();
    return await Promise.all(results.map(fromTensor));
  } finally {
    tf.engine().endScope();
  }
}

const commands = {
  async status() {
    return { models: models.size, live_tensors: tf.memory().numTensors };
  },

  async load({ id, folder, backend }) {
    await use(backend);
    const json = JSON.parse(fs.readFileSync(path.join(folder, "model.json"), "utf8"));
    const artifacts = await tf.io.getModelArtifactsForJSON(json, async (manifest) => [
      tf.io.getWeightSpecs(manifest),
      manifest
        .flatMap((group) => group.paths)
        .map((shard) => new Uint8Array(fs.readFileSync(path.join(folder, shard))).buffer),
    ]);
    const model = await loadGraphModel(tf.io.fromMemory(artifacts));
    const { inputs, outputs } = json.userDefinedMetadata.jaxcross;
    const names = (tensors) => tensors.map((tensor) => tensor.name);
    models.set(id, { model, backend, inputs: names(inputs), outputs: names(outputs) });
    return {};
  },

  async run({ id, tensors }) {
    await use(models.get(id).backend);
    return { tensors: await call(models.get(id), tensors) };
  },

  async time({ id, tensors, count }) {
    await use(models.get(id).backend);
    const seconds = [];
    while (seconds.length < count) {
      const start = performance.now();
      await call(models.get(id), tensors);
      seconds.push((performance.now() - start) / 1000);
    }
    return { seconds };
  },

  async dispose({ id }) {
    models.get(id)?.model.dispose();
    models.delete(id);
    return {};
  },
};

async function serve() {
  await tf.setBackend("cpu");
  for (;;) {
    const request = receive();
    const reply = await commands[request.command](request).catch((error) => ({
      error: String(error?.message ?? error),
      // After a trap or a C++ exception, the WebAssembly heap cannot be trusted.
      fatal: !(error instanceof Error) || error instanceof WebAssembly.RuntimeError,
    }));
    send(reply);
  }
}

serve();
