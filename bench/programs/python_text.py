"""Works on text with the standard library: many functions, and short calls between them."""

import argparse
import ast
import difflib
import io
import sys
import tokenize
from pathlib import Path

text = Path(argparse.__file__).read_text()
for _ in range(int(sys.argv[1])):
    again = ast.unparse(ast.parse(text))
    tokens = list(tokenize.generate_tokens(io.StringIO(again).readline))
    changes = list(difflib.unified_diff(text.split()[:6000], again.split()[:6000]))
