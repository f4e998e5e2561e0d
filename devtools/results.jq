# SPDX-License-Identifier: BSD-3-Clause
# Turns one test of Meson's testlog.json into lines of "passed|failed|skipped<TAB>what", one for
# each GoogleTest case, or one for the whole of any other program. A skip has "<TAB>why" as well.

def last_line: split("\n") | map(select(. != "")) | last // "no reason given";

def cases:
    split("[ RUN      ] ")[1:][]
    | split("\n")[0] as $name
    | if contains("[       OK ] \($name)") then ["passed", $name]
      elif contains("[  SKIPPED ] \($name)") then
          ["skipped", $name, (split("[  SKIPPED ] ")[0] | last_line)]
      else ["failed", $name] # It failed, or the program ended in it.
      end;

(.name | sub("^.* / "; "")) as $program
| [.stdout // "" | cases] as $cases
| ($cases[] | .[1] |= "\($program): \(.)"),
  if .result == "SKIP" then
      ["skipped", $program, ((.stdout // "") + (.stderr // "") | last_line)]
  elif .result != "OK" and .result != "EXPECTEDFAIL" then
      # A sanitizer, for one, can fail a program all of whose cases passed.
      select(all($cases[]; .[0] != "failed"))
      | ["failed", "\($program): \(.result), exit status \(.returncode)"]
  elif $cases != [] then empty
  elif .stdout // "" | contains("[==========] Running 0 tests") then
      ["failed", "\($program): it ran no test"]
  else ["passed", $program]
  end
| .[1] |= "\($stage): \(.)"
| join("\t")
