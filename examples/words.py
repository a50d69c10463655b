"""Counts the distinct words of a made-up text. It is slow: see docs/python.md."""

import random


def make_text(words):
    vocabulary = [f"word{number}" for number in range(1500)]
    return " ".join(random.Random(1).choices(vocabulary, k=words))


def distinct(text):
    seen = []
    for word in text.split():
        word = word.lower()
        if word not in seen:
            seen.append(word)
    return len(seen)


print(distinct(make_text(60_000)))
