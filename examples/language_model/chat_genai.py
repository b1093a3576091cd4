"""Answers each line of the input. Needs `pip install onnxruntime-genai`."""

import json
import sys

import onnxruntime_genai as genai

genai.disable_telemetry_events()
tokenizer, messages = genai.Tokenizer(model := genai.Model("chat")), []
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    prompt = tokenizer.encode(tokenizer.apply_chat_template(json.dumps(messages)))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    print(reply := tokenizer.decode(generator.get_sequence(0)[len(prompt) :]))
    messages.append({"role": "assistant", "content": reply})
