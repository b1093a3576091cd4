// Runs graph models in a TensorFlow.js whose back ends have been loaded.

const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };

export function graphModels(tf, loadGraphModel) {
  function toTensor({ dtype, shape, data }) {
    if (dtype === "complex64") {
      const part = (offset) => tf.tensor(data.filter((_, i) => i % 2 === offset), shape);
      return tf.tidy(() => tf.complex(part(0), part(1)));
    }
    if (!(dtype in ARRAYS)) throw new Error(`TensorFlow.js has no dtype ${dtype}.`);
    const tensor = tf.tensor(data, shape, dtype);
    // An op on small tensors that are all on the CPU runs there. That is for sizes and counters.
    if (tensor.size) tf.backend().uploadToGPU?.(tensor.dataId);
    return tensor;
  }

  async function fromTensor(tensor) {
    // A kernel may hold its values in an array of another type than its dtype says.
    const Values = ARRAYS[tensor.dtype] ?? Float32Array;
    const values = await tensor.data();
    const data = values instanceof Values ? values.slice() : Values.from(values);
    return { dtype: tensor.dtype, shape: tensor.shape, data };
  }

  async function start({ backend }) {
    // When a back end fails, TensorFlow.js carries on with another.
    if (tf.getBackend() !== backend && !(await tf.setBackend(backend))) {
      throw new Error(`The ${backend} back end of TensorFlow.js does not start.`);
    }
    return { live_tensors: tf.memory().numTensors };
  }

  async function load(read, file) {
    const json = JSON.parse(new TextDecoder().decode(await read(file)));
    const beside = async (shard) => (await read(file.replace(/[^/]*$/, shard))).buffer;
    const artifacts = await tf.io.getModelArtifactsForJSON(json, async (manifest) => [
      tf.io.getWeightSpecs(manifest),
      await Promise.all(manifest.flatMap((group) => group.paths).map(beside)),
    ]);
    // Another project's graph lists no order. Its inputs are numbered.
    const { inputs, outputs } = json.userDefinedMetadata?.jaxcross ?? {};
    const names = (tensors) => tensors?.map((tensor) => tensor.name);
    const model = await loadGraphModel(tf.io.fromMemory(artifacts));
    return { model, inputs: names(inputs), outputs: names(outputs) };
  }

  async function open(read, entries, settings) {
    const graphs = new Map();
    for (const [name, { file }] of Object.entries(entries)) graphs.set(name, await load(read, file));

    // Takes and returns tf.Tensors.
    async function execute(entry, tensors) {
      const { model, inputs, outputs } = graphs.get(entry);
      const feed = Object.fromEntries(tensors.map((x, i) => [inputs?.[i] ?? `input_${i}`, x]));
      return [await model.executeAsync(feed, outputs)].flat();
    }

    // Takes and returns { dtype, shape, data }, and leaves no tf.Tensor behind.
    async function run(entry, arrays) {
      if (tf.getBackend() !== settings.backend) await start(settings);
      tf.engine().startScope();
      try {
        return await Promise.all((await execute(entry, arrays.map(toTensor))).map(fromTensor));
      } finally {
        tf.engine().endScope();
      }
    }

    const graphModel = (entry) => graphs.get(entry).model;
    return { execute, run, graphModel, dispose: () => graphs.forEach(({ model }) => model.dispose()) };
  }

  return { start, open, toTensor, fromTensor };
}
