#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# A script means the same however it was typed and saved.
source "$(dirname "$0")/common.sh"

cat >clean <<'END'
create cq spare worker0 size 4096
fill mr0+16:4096 hex c0ffee
post write qp0 mr0+16:4096 mr1 id 10
poll cq0 opcode rdma_write status success
check counter qp1 rx_write_requests == 1
dump mr1+4092:8
END
cat >expected <<'END'
qp0: RDMA_WRITE id 10 SUCCESS, 4096 bytes
00000ffc  c0 ff ee c0 00 00 00 00                          |........|
END

# same FILTER...
same() {
    "$@" <clean >variant
    run 0 --script variant
    diff expected out || die "the result differs after: $*"
}

same cat
same tr '[:lower:]' '[:upper:]'
same sed 's/$/\r/'
same tr '\n' '\r'
same sed '1s/^/\xef\xbb\xbf/'
same sed 's/ /\t  /g; s/^/  /; s/$/ \t/'
same sed "s/\$/# it's a comment\n\n  # \"another/"
same sed 's/4096/4KiB/; s/+16/+0x10/; s/id 10/id=0XA/; s/rdma_write/rdma-write/'
same head -c -1

run 0 <clean
diff expected out || die "the result differs on standard input"

eal='--no-pci --no-huge --no-shconf --no-telemetry -m 256'
for line in '-i' '--echo --interactive' "$eal -i" "-i $eal --" "$eal -i -- --echo" "$eal -- -i"; do
    read -ra arguments <<<"$line"
    run 0 "${arguments[@]}" <clean
    has out "id 10 SUCCESS"
done

run 0 <<<$'post write qp0 mr0:8 mr1 Unsignalled\ncheck empty cq0'

# Names that a mempool cannot have, and one that it only just can.
run 0 < <(printf 'create pool %s pd0\n' pool0_0 "p$(printf %024d 0)" "p$(printf %031d 0)" "p$(printf %031d 1)")

run 0 --echo <<<"echo 'two  #words' Here"
has out "testrdma> echo" "two  #words Here"

run 0 <<<$'echo why? gr\xc3\xbcn\nfill mr0 text "?"\ncheck memory mr0 hex 3f'
has out $'why? gr\xc3\xbcn'

printf '\r\n\r\nnonsense\r\n' >crlf
run 1 --script crlf
has err "crlf:3: unknown command 'nonsense'"

printf '\necho %05000d\n' 0 >long
run 1 --script long
has err "long:2: the line is longer than 4096 bytes"

iconv -t UTF-16 clean >wide
run 1 --script wide
has err "wide:1: this is not UTF-8 text"

run 1 <<<$'\e[2J'
has err "unknown command '\x1b[2J'"
