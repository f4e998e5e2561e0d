#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: prints.sh PROGRAM FILE
# The program must succeed, and print exactly what the file holds.
set -euo pipefail

"$1" | diff "$2" -
