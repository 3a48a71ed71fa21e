"""Time seqbayes beside its peers, check that their answers agree, and print a Markdown table."""

import argparse
import subprocess
import sys

import environment


def main():
    if not environment.is_active():
        return subprocess.call([environment.prepare(), __file__, *sys.argv[1:]])

    # These need NumPy, which only the benchmarks' own environment is sure to have.
    import report
    from cases import CASES
    from measure import race

    parser = argparse.ArgumentParser(description=__doc__, epilog=f"cases: {', '.join(CASES)}")
    parser.add_argument("cases", nargs="*", metavar="case", help="a name or its start; by default, all")
    prefixes = tuple(parser.parse_args().cases) or ("",)
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in CASES):
            parser.error(f"no case starts with {prefix!r}; the cases are {', '.join(CASES)}")

    print(report.header(), flush=True)
    faults = []
    for name, case in CASES.items():
        if name.startswith(prefixes):
            results = race(name)
            verdicts = case.check(results)
            print(report.rows(name, case, results, verdicts), flush=True)
            faults += report.faults(name, results, verdicts)
    for fault in faults:
        print(f"\nFAILED {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
