# SPDX-License-Identifier: BSD-3-Clause
# Turns runs of rdmadev-perf into the gnuplot script of devtools/plot.

def die: "plot: \(.)\n" | halt_error(1);
def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
# Between single quotes gnuplot expands nothing.
def quoted: "'\(gsub("[[:cntrl:]]"; " ") | gsub("'"; "''"))'";
def bytes:
    if . >= 1073741824 then "\(. / 1073741824)G"
    elif . >= 1048576 then "\(. / 1048576)M"
    elif . >= 1024 then "\(. / 1024)K"
    else "\(.)" end;

# The page shows through, so every colour stands out from both white and black. The marks differ too.
def ink: "rgb '#7d8590'";
def styles: {
    "write": "lc rgb '#2f81f7' pt 7",
    "send": "lc rgb '#2ea043' pt 5",
    "read": "lc rgb '#a371f7' pt 9",
    "atomic": "lc rgb '#bf8700' pt 11",
    "channel": "lc rgb '#e8590c' pt 13",
    "channel echo": "lc rgb '#db61a2' pt 15",
    "bare": "lc \(ink) pt -1 dt (4, 3)"
};

# One for each result, and one for bare where it ran beside that.
def points:
    if length == 0 or any(.[]; type != "object" or (.results | type) != "array") then
        "that is not the output of rdmadev-perf --json" | die
    elif any(.[]; has("error")) then "a run failed: \(map(.error // empty)[0])" | die
    else . end
    | [.[].results[] | select(.size > 0 and .mops > 0)
        | {name: ((.test | rtrimstr("_bw")) + if .echo then " echo" else "" end), size, mops},
          (select(.bare_mops) | {name: "bare", size, mops: .bare_mops})
        | select(.name | in(styles))]
    | if (map(.size) | unique | length) < 2 then
        "it takes a bandwidth test at two sizes or more, such as write_bw --size 8..1m" | die
      else . end;

points as $points
| [styles | to_entries[] | .key as $name
    | {name: $name, style: .value, rows: [$points | map(select(.name == $name)) | group_by(.size)[]
        | "\(.[0].size) \(map(.mops) | median)"]}
    | select(.rows != [])] as $series
| ($points | map(.size) | [min, max]) as [$least, $most]
| ($most / $least | log2 / 7 | ceil) as $stride
| def curves($columns):
    "plot " + ([$series | to_entries[]
        | "$series\(.key) using \($columns) with linespoints lw 2 ps 0.5 \(.value.style) title \(.value.name | quoted)"]
        | join(", "));
  ($series | to_entries[] | "$series\(.key) << END", .value.rows[], "END"),
  "set encoding utf8",
  "set terminal svg size 880,\(if $title == "" then 360 else 385 end) font 'sans-serif,13' noenhanced rounded",
  "set multiplot layout 1,2 margins screen 0.06, screen 0.98, char 4.5, \(if $title == "" then "screen 0.9" else "screen 0.84" end) spacing screen 0.08",
  "set label 1 \($title | quoted) at screen 0.5, 0.96 center textcolor \(ink)",
  "set border 3 lc \(ink)",
  "set grid lt 1 lw 0.25 lc \(ink)",
  "set tics nomirror out scale 0.5 textcolor \(ink)",
  "set logscale x 2",
  "set xrange [\($least):\($most)]",
  "set xtics (\([range($least | log2 | floor; ($most | log2) + 1; $stride) | pow(2; .) | "'\(bytes)' \(.)"] | join(", ")))",
  "set xlabel 'Message size, bytes' offset 0, 0.5 textcolor \(ink)",
  "set yrange [0:*]",
  "set title 'Million messages a second' offset 0, -0.5 textcolor \(ink)",
  "set key at screen 0.52, 0.015 center bottom vertical maxrows 1 Left reverse samplen 2.5 textcolor \(ink)",
  curves("1:2"),
  "unset key",
  "unset label 1",
  "set title 'Gb/s of payload'",
  curves("1:($1 * $2 * 8 / 1000)"),
  "unset multiplot"
