"""Answers each line of the input. Needs `pip install litert-lm-api`."""

import sys

import litert_lm

with litert_lm.Engine("chat.litertlm") as engine, engine.create_conversation() as conversation:
    for line in sys.stdin:
        print(conversation.send_message(line.strip()))
