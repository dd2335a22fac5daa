"""Runs blocks of Python in one namespace. Each comes as a line, its repr, and gets a line back."""

import ast
import os
import sys
import traceback

answers = open(os.dup(1), "w")  # noqa: SIM115 (it lasts as long as the process)
os.dup2(2, 1)
sys.path[0] = ""  # the page's folder rather than this one, as in an interpreter started there
namespace = {"__name__": "__main__"}
for line in sys.stdin:
    answer = "ran"
    try:
        exec(ast.literal_eval(line), namespace)
    except Exception:
        traceback.print_exc()
        answer = "failed"
    sys.stdout.flush()
    print(answer, file=answers, flush=True)
