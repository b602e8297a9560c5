"""Chats with SmolLM2, a line at a time. It takes a folder with model.onnx and tokenizer.json."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import stepdown

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
END = "<|im_end|>"


class Chat:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.session = stepdown.Session(folder / "model.onnx")
        self.state = self.session.state()
        self.unread = f"<|im_start|>system\n{SYSTEM}"

    def next_token(self, tokens: list[int]) -> int:
        """Adds the tokens to the state, and gives the likeliest one to follow."""
        total = self.state.length + len(tokens)
        inputs = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, total), np.int64)}
        if any(port.name == "position_ids" for port in self.session.inputs):
            inputs["position_ids"] = np.arange(self.state.length, total)[None]
        logits = self.session.run(inputs, state=self.state)["logits"]
        return int(logits[0, -1].argmax())

    def answer(self, question: str, max_tokens: int) -> Iterator[str]:
        """The state has all that was said before, so only the new turn is read."""
        turn = f"{self.unread}{END}\n<|im_start|>user\n{question}{END}\n<|im_start|>assistant\n"
        self.unread = ""
        stream = DecodeStream()  # It holds back a token that is only part of a character.
        token = self.next_token(self.tokenizer.encode(turn).ids)
        for _ in range(max_tokens):
            if token == self.tokenizer.token_to_id(END):
                return
            yield stream.step(self.tokenizer, token) or ""
            token = self.next_token([token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--max-tokens", type=int, default=256, help="of one answer")
    arguments = parser.parse_args()
    for name in ("model.onnx", "tokenizer.json"):
        if not (arguments.folder / name).is_file():
            parser.error(f"{arguments.folder} has no {name}")

    chat = Chat(arguments.folder)
    print("Type a question, or Ctrl-D to end.", file=sys.stderr)
    for question in filter(None, map(str.strip, sys.stdin)):
        for text in chat.answer(question, arguments.max_tokens):
            print(text, end="", flush=True)
        print("\n")


if __name__ == "__main__":
    try:
        main()
    except stepdown.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
