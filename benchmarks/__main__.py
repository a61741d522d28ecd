"""`python -m benchmarks NAME…` runs the named benchmarks, each of which prints a Markdown table."""

import argparse
import compileall
import importlib
import pkgutil

from benchmarks import suites
from benchmarks.timing import ROOT

names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
parser.add_argument("--runs", type=int, default=3, help="how many runs each median is taken from")
arguments = parser.parse_args()

compileall.compile_dir(ROOT / "sitecrawler", quiet=1)
for name in arguments.names:
    suite = importlib.import_module(f"benchmarks.suites.{name}")
    print(f"\n## {name}: {suite.__doc__}\n")
    suite.run(arguments.runs)
