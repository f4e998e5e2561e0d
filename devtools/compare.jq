# SPDX-License-Identifier: BSD-3-Clause
# Turns the rounds of devtools/compare, {cell, figure, target, ours, theirs} each, into its table.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# Three significant digits.
def short:
    if . <= 0 then "0"
    else ([2 - (log10 | floor), 0] | max) as $places
        | (. * pow(10; $places) | round | tostring) as $digits
        | ("0" * ($places + 1 - ($digits | length)) // "") + $digits
        | if $places == 0 then . else "\(.[:-$places]).\(.[-$places:])" end
    end;

def spread: (median | short), "\(min | short)..\(max | short)";

def meets($target):
    ($target[2:] | ltrimstr(" ") | tonumber) as $bound
    | if $target | startswith(">=") then . >= $bound else . <= $bound end;

def verdict($target):
    if $target == "-" then ""
    else "\(if median | meets($target) then "holds" else "MISSED" end), \(
        map(select(meets($target))) | length) of \(length)"
    end;

def row:
    .[0] as $cell
    | map(.ours / ([.theirs, 1e-9] | max)) as $ratios
    | [$cell.cell, ({mops: "M/s", gbps: "Gb/s", kib: "KiB"}[$cell.figure] // ($cell.figure | split("_")[-1])),
       (map(.ours), map(.theirs), $ratios | spread), $cell.target, ($ratios | verdict($cell.target))];

def aligned:
    (transpose | map(map(length) | max)) as $widths
    | .[] | to_entries | map(.value + " " * ($widths[.key] - (.value | length) + 2))
    | add | sub(" +$"; "");

[["cell", "unit", "rdmadev", "range", "peer", "range", "ratio", "range", "target", "median, rounds"]]
+ (to_entries | group_by(.value.cell) | sort_by(.[0].key) | map(map(.value) | row))
| aligned
