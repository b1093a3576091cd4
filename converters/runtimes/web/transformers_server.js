// Runs a language model in transformers.js, and answers the requests of `loaders/client.py`.
// Usage: node transformers_server.js PACKAGES_FOLDER IN OUT
import { createRequire } from "node:module";
import path from "node:path";

import { commands } from "./commands.js";
import { serve } from "./pipes.js";
import { encode } from "./wire.js";

const installed = createRequire(path.join(process.argv[2], "node_modules", "_"));
const { AutoModelForCausalLM, AutoTokenizer, DynamicCache, Tensor, env, ones } = installed(
  "@huggingface/transformers",
);
env.allowRemoteModels = false;
env.useFSCache = false;

const vector = (dtype, data) => ({ dtype, shape: [data.length], data });
const fromIds = (ids) => vector("int32", Int32Array.from(ids, Number));
const fromText = (text) => vector("uint8", new TextEncoder().encode(text));
const toText = ({ data }) => new TextDecoder().decode(data);

async function open(folder, entries, { threads }) {
  const session_options = { intraOpNumThreads: threads ?? 0 };
  const model = await AutoModelForCausalLM.from_pretrained(folder, { session_options });
  const tokenizer = await AutoTokenizer.from_pretrained(folder);
  let cache;
  let length;
  const requests = {
    async append({ data }, isFirst) {
      if (isFirst.data[0]) [cache, length] = [undefined, 0];
      length += data.length;
      const { logits, ...present } = await model({
        input_ids: new Tensor("int64", BigInt64Array.from(data, BigInt), [1, data.length]),
        attention_mask: ones([1, length]),
        past_key_values: cache,
      });
      const past = ([name, x]) => [name.replace("present", "past_key_values"), x];
      cache = new DynamicCache(Object.fromEntries(Object.entries(present).map(past)));
      return [vector("float32", logits.data.slice(-logits.dims[2]))];
    },

    encode: (text) => [fromIds(tokenizer.encode(toText(text)))],

    decode: ({ data }) => [fromText(tokenizer.decode([...data]))],

    render(message) {
      const messages = [{ role: "user", content: toText(message) }];
      const options = { tokenize: false, add_generation_prompt: true };
      return [fromText(tokenizer.apply_chat_template(messages, options))];
    },

    async generate(count, ...prompts) {
      const inputs = tokenizer(prompts.map(toText), { padding: true });
      const rows = await model.generate({ ...inputs, max_new_tokens: Number(count.data[0]) });
      return rows.tolist().map((row) => fromIds(row.slice(inputs.input_ids.dims[1])));
    },
  };
  return { run: (entry, tensors) => requests[entry](...tensors), dispose: () => model.dispose() };
}

const answer = commands({ start() {}, open }, ({ folder }) => folder);
await serve(async (request) => encode(await answer(request)));
