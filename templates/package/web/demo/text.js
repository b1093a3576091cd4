// The demo page's text input, for a language model with a tokenizer.
import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";

import { files } from "../index.js";
import { invoke } from "../replay.js";
import { download } from "../runtime/download.js";

const readJson = async (name) => JSON.parse(new TextDecoder().decode(await download(name, files[name])));
const [definition, config, generation] = await Promise.all(["tokenizer", "tokenizer_config", "generation_config"].map((name) => readJson(`${name}.json`)));
const tokenizer = new Tokenizer(definition, config);

export const hasChatTemplate = Boolean(config.chat_template);

function encode(text, isChat) {
  if (!isChat) return tokenizer.encode(text).ids;
  const special = Object.entries(config).filter(([key]) => key.endsWith("_token")).map(([key, token]) => [key, token?.content ?? token]);
  const chat = { ...Object.fromEntries(special), messages: [{ role: "user", content: text }], add_generation_prompt: true };
  return tokenizer.encode(new Template(config.chat_template).render(chat), { add_special_tokens: false }).ids;
}

/** Continues a text with the likeliest token each time. Yields all that has been added so far. */
export async function* generate(model, text, isChat, mostTokens) {
  const said = [];
  let [entry, ids] = ["prefill", encode(text, isChat)];
  if (!ids.length) throw new Error("Write a text for the model to continue.");
  await model.reset();
  while (said.length < mostTokens) {
    const { outputs } = await invoke(model, entry, [{ dtype: "int32", shape: [ids.length], data: Int32Array.from(ids) }]);
    const token = outputs[0].data.reduce((best, logit, i, logits) => (logit > logits[best] ? i : best), 0);
    if ([generation.eos_token_id].flat().includes(token)) return;
    said.push(token);
    yield tokenizer.decode(said);
    [entry, ids] = ["decode", [token]];
  }
}
