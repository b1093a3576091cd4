// Answers each line of the input. Needs `npm install --ignore-scripts @huggingface/transformers`.
import { createInterface } from "node:readline";
import { pipeline } from "@huggingface/transformers";

const generate = await pipeline("text-generation", "./chat", { local_files_only: true });
let messages = [];
for await (const content of createInterface(process.stdin)) {
  [{ generated_text: messages }] = await generate([...messages, { role: "user", content }], { max_new_tokens: 128 });
  console.log(messages.at(-1).content);
}
