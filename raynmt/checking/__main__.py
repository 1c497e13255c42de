import argparse
import sys

from raynmt.checking.nodes import check_this_machine
from raynmt.errors import InputError, Interrupted

parser = argparse.ArgumentParser("python -m raynmt.checking", description="Check this machine's devices, without Ray.")
parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
parser.add_argument("--json", action="store_true", help="Print the findings as JSON.")
options = parser.parse_args()
try:
    report = check_this_machine(options.device)
except InputError as error:
    parser.error(str(error))
except KeyboardInterrupt:
    sys.exit(Interrupted.exit_code)
print(report.describe(options.json))
sys.exit(report.exit_code)
