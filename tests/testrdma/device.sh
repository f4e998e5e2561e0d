#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The console's part of ../examples/on_device.sh. Its scripts share a process, which is slow to
# start in a guest.
scripts=$(dirname "$(realpath "$0")")/scripts
source "$(dirname "$0")/common.sh"

# applicable FILE...: prints the scripts for this device, and names what it leaves out. That is
#   - a line that ends in "# needs WORD...", unless the device has all those capabilities;
#   - likewise a paragraph from a line that ends in "Needs WORD...". PORT is an ethdev port,
#     and ENGINE a device in software;
#   - a check of a counter that the device does not keep.
applicable() {
    awk -v has="$DEVICE_HAS" -v counters="$DEVICE_COUNTERS" -v address="$DEVICE_ADDRESS" '
        function lacking(text, words, n) {
            sub(/.*[Nn]eeds /, "", text)
            for (n = split(text, words, /[ .]+/); n > 0; n--)
                if (words[n] != "" && !index(has, " " words[n] " "))
                    return words[n]
        }
        /^$/ || FNR == 1 { paragraph = "" }
        /^#.*Needs [A-Z_0-9 ]+\.$/ { paragraph = lacking($0) }
        /^#|^$/ { next }
        { why = paragraph }
        !why && /# needs / { why = lacking($0) }
        !why && /^check counter/ && !index(counters, " " $4 " ") { why = "counters" }
        why { left_out[why]++; next }
        { gsub(/192\.0\.2\.2/, address); print }
        END {
            for (why in left_out)
                print "testrdma: left out " left_out[why] " lines for want of " why >"/dev/stderr"
        }' "$@"
}

# afresh [mapped]: prints what gives the next script the objects of a new session.
afresh() {
    echo 'destroy all'
    for n in 0 1; do
        printf 'create %s\n' "device dev$n '$RDMADEV_TEST_DEVICE'" "worker worker$n dev$n" \
            "pd pd$n dev$n" "cq cq$n worker$n" "mr mr$n pd$n $*" "pool pool$n pd$n $*" \
            "qp qp$n worker$n pd$n cq$n"
    done
    echo 'connect qp0 qp1'
}
afresh >afresh.ordinary
afresh mapped >afresh.mapped

# Each script, and the capability that all of it needs.
files=("$scripts/operations.rdma")
for entry in mbufs keys traffic portless shared:SRQ transports:UD manager:CONNECT_BY_HAND \
    pause:ENGINE states:ENGINE; do
    if [[ $entry != *:* || $DEVICE_HAS == *" ${entry#*:} "* ]]; then
        files+=(afresh.ordinary "$scripts/${entry%:*}.rdma")
    else
        echo "testrdma: left out ${entry%:*}.rdma for want of ${entry#*:}"
    fi
done
if [[ $DEVICE_HAS == *" MAPPED_MEMORY "* ]]; then
    for name in operations mbufs keys states mapped; do
        files+=(afresh.mapped "$scripts/$name.rdma")
    done
fi
applicable "${files[@]}" | grep -vx exit >all.rdma
"$program" --device "$RDMADEV_TEST_DEVICE" --echo --script all.rdma >out 2>&1 ||
    die "testrdma" "$(tail -n 30 out)"
has out "no ports" "dev0 has no ethdev port, so its workers"
[[ $DEVICE_HAS != *" NIC "* ]] || has out "worker0 is on a NIC"
echo "testrdma: passed $(wc -l <all.rdma) lines in $SECONDS s"
