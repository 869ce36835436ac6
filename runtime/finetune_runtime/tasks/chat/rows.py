"""Turns conversations into rows in which each answer follows exactly the tokens of its prompt.

Answers share a row as long as each prompt continues the one before and its answer. Where a template
rewrites earlier turns, the conversation becomes several rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from finetune_runtime.tasks.chat.template import ChatTemplate
from finetune_runtime.tasks.common.tokens import clipped, token_ids

Exchanges = list[tuple[str, str]]
Pieces = list[list[int]]
"""A row's tokens: alternately some that are given, and some that are learnt."""

_CONTEXT_CHARACTERS = 64


@dataclass
class ChatEncoder:
    template: ChatTemplate
    max_length: int

    def encode(self, conversations: list[Exchanges]) -> list[list[Pieces]]:
        """The rows of each conversation."""
        rows = [[self._in_context(row) for row in self._chained(exchanges)] for exchanges in conversations]
        texts = {
            text
            for each in rows
            for row in each
            for before, piece in row
            for text in (before, before + piece)
        }
        ids = dict(zip(texts, token_ids(self.template.tokenizer, list(texts)), strict=True))
        encoded = []
        for exchanges, own in zip(conversations, rows, strict=True):
            found = [[_following(ids[before], ids[before + piece]) for before, piece in row] for row in own]
            is_exact = all(piece is not None for row in found for piece in row)
            encoded.append(
                [[piece or [] for piece in row] for row in found] if is_exact else self._apart(exchanges)
            )
        return encoded

    def _chained(self, exchanges: Exchanges) -> Iterator[list[str]]:
        template, row, text = self.template, list[str](), ""
        for prompt, answer in exchanges:
            as_history = text.removesuffix(template.end) + template.end_in_history
            if row and not prompt.startswith(text):
                if text.endswith(template.end) and prompt.startswith(as_history):
                    row[-1], text = row[-1].removesuffix(template.end) + template.end_in_history, as_history
                else:
                    yield row
                    row, text = [], ""
            row += [prompt[len(text) :], answer]
            text = prompt + answer
        yield row

    def _in_context(self, row: list[str]) -> list[tuple[str, str]]:
        """Each piece, with as much of the text before it as could change its tokens."""
        found, before = [], ""
        for piece in row:
            found.append((before, clipped(self.template.tokenizer, piece, self.max_length)))
            before = (before + piece[-_CONTEXT_CHARACTERS:])[-_CONTEXT_CHARACTERS:]
            before = before[max([0, *map(before.rfind, self.template.added_tokens)]) :]
        return found

    def _apart(self, exchanges: Exchanges) -> list[Pieces]:
        """For where a token would span a prompt's end and its answer's start. Inference cannot have that."""
        tokenizer, end = self.template.tokenizer, self.template.end
        # After a token, since some tokenizers put a space before a text's first word.
        texts = [text for prompt, answer in exchanges for text in (prompt, end + answer)]
        ids = token_ids(tokenizer, [clipped(tokenizer, text, self.max_length) for text in texts])
        return [[prompt, answer[1:]] for prompt, answer in zip(ids[::2], ids[1::2], strict=True)]


def _following(before: list[int], together: list[int]) -> list[int] | None:
    return together[len(before) :] if together[: len(before)] == before else None
