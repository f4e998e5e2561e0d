#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# A script stops at its first failure, and says where and why.
source "$(dirname "$0")/common.sh"

# fails SCRIPT TEXT...
fails() {
    printf '%b\necho went on\n' "$1" >bad
    shift
    run 1 --script bad
    has err "$@"
    [[ $(<out) != *"went on"* ]] || die "the script went on after: $(<err)"
}

fails '\n# comment\npsot send qp0' "bad:3: unknown command 'psot'" "the commands are: accept, arm, capture,"
fails 'post wirte qp0' "bad:1: unknown word 'wirte' after 'post'" "usage: post recv|send|reply|write"
fails 'post write qp0 mr0' "REMOTE is missing" "usage: post write QP BUFFERS REMOTE [imm N]"
fails 'post write qp0 mr0 mr1 fense' "unexpected word 'fense'" "[fence]"
fails 'post write cq0 mr0 mr1' "no qp named 'cq0'; try qp0, qp1"
fails 'show stat' "no object named 'stat'" "usage: show stats"
fails 'create cq c worker0 size' "the value of 'size' is missing"
fails 'create cq c worker0 size 1 size 2' "'size' is given twice"
fails 'create cq MR0 worker0' "there is already a mr named 'MR0'"
fails 'resize cq0 4q' "'4q' is not a whole number"
fails 'resize cq0 0' "the CQ's size"
fails 'create cq c worker0 size 0' "'0' is less than 1"
fails 'resize cq0 8G' "'8G' does not fit in 32 bits"
fails 'create mbuf m pool1\npost send qp0 m' "'pool1'"
fails 'pause worker1\nstart traffic qp0 count 99\nwait traffic' "while worker1 is paused"
fails 'modify qp0 retries 8' "'8' is not from 0 to 7"
fails 'fill mr0 text "open' "the quote before 'open' is not closed"
fails 'dump mr0+1M:1' "past the end of mr0"
fails 'fill mr0:4 text hello' "'hello' takes 5 bytes, but MEMORY has only 4"
fails 'fill mr0 text hell\ncheck memory mr0:4 text hellish' "bad:2: 'hellish' takes 7 bytes"
fails 'check memory mr0:4 u64 0x100000000' "takes 8 bytes"
fails 'check memory mr0+1M byte 1' "past the end of mr0"
fails 'post write qp0 mr0+2m mr1' "offset 2097152 is past the end of mr0"
fails 'post recv qp0 mr0+1m' "past the end of mr0"
fails 'post send qp0 0x1000@1' "an address needs a length"
fails 'post write qp0 mr0+2m:8 mr1\npoll cq0' "LOC_PROT_ERR"
fails 'post write qp0 mr0:8 mr1+2m\npoll cq0' "REM_ACCESS_ERR"
fails 'expect failure dump mr7' "no mr or mbuf named 'mr7'"
fails 'expect failure show' "'show' succeeded"

fails 'post write qp0 mr0:8 mr1 rkey 1\npoll cq0' "bad:2: RDMA_WRITE id 1 on qp0 completed with REM_ACCESS_ERR: "
fails 'post write qp0 mr0:8 mr1\npoll cq0 status rem_access_err' "with SUCCESS, not REM_ACCESS_ERR"
fails 'post write qp0 mr0:8 mr1 rkey 1\ndrain qp0' "bad:2:" "REM_ACCESS_ERR"
fails 'post write qp0 mr0:8 mr1\npoll cq0 2 timeout 20ms' "timed out with 1 of 2 completions"
fails 'fill mr1+9 hex 41\ncompare mr1 mr0' "bad:2: mr1 differs: byte 9 is 0x41, not 0x00"
fails 'check counter qp0 tx_packets > 0' "tx_packets of qp0 is 0, not > 0"
fails 'start traffic qp0 target mr1 size 1M\nsleep 30s' "traffic on qp0 failed:" "REM_ACCESS_ERR"
# This target's two halves are the same memory, so what is read back is not what was written.
fails 'create fastreg r worker1 pd1\npost register qp1 r mr1:8,mr1:8
start traffic qp0 target r size 16 depth 1\nsleep 30s' "message 0 is corrupt: byte"

fails 'listen poll worker0\nlisten cm worker0' "bad:2: 'cm' cannot be a name, because 'poll cm' is"
fails 'connect address qp0 host:1' "'host:1' is not an address such as"
fails 'modify qp0 reset\nconnect address qp0 192.0.2.2' "bad:2: qp0: FAILED NO_LISTENER" 192.0.2.2:7471
fails "listen l worker0 reject data $(printf %0149d 0)" "149 bytes, and this answer carries at most 148"
fails 'start traffic qp0 to qp0' "only to its peer, which is not qp0"
fails 'post write qp0 mr0:8 mr1\npoll cq0 status general_err' "not GENERAL_ERR"
fails 'disconnect qp0' "use 'drain qp0'"
fails 'connect qp0 192.0.2.2' "use 'connect address'"
fails 'modify qp0 reset\nconnect address qp0 192.0.2.2:1 port 2' "HOST has port 1, and 'port' says 2"
fails 'create worker w dev0' "no free rx-queue: add 'queue none'"

# Commands that cannot work say why.
run 0 <<'END'
create qp ud worker0 pd0 cq0 type ud
create qp uc worker0 pd0 cq0 type uc
create srq srq worker0 pd0
create qp sharing worker0 pd0 cq0 srq srq
create ah ah worker0 pd0 192.0.2.2
listen l worker1
expect failure listen m worker0 accept ud
expect failure accept l uc
expect failure accept l qp1
expect failure reject l timeout 1ms
expect failure connect ud ud
expect failure connect uc sharing
expect failure connect address uc 192.0.2.2 timeout 0
expect failure post recv sharing
expect failure post send qp0 to ah
enable ud
connect uc uc
expect failure post send ud
expect failure post send ud to ah
expect failure start traffic ud
expect failure start traffic ud to ud size 5k
expect failure start traffic uc op read
expect failure poll frames worker0
expect failure inject frame 0 ffff
expect failure create worker w dev0 queue none fed
END
has out "use 'enable ud' first" "uc is on dev0, and the listener on dev1" "qp1 is in RTS" \
    "no request at l" "ud is UD, which has no peer" "uc is UC and sharing is RC" "from 1ms to" \
    "use 'post recv srq'" "are for UD" "a SEND needs 'to'" "ah names no QP" "from ud needs 'to'" \
    "at most 4096 bytes" "no READ or atomics" "worker0 is not fed" "a frame has from 14" \
    "needs an rx-queue"

# Each assertion can fail.
run 0 <<'END'
post write qp0 mr0:8 mr1 repeat 6
expect failure poll cq0 opcode send
expect failure poll cq0 id 1
expect failure poll cq0 size 9
expect failure poll cq0 imm 0
expect failure poll cq0 invalidated 0
expect failure check empty cq0
expect failure check state qp0 err
expect failure check memory mr0 byte 1
expect failure check counter qp0 no_such_counter == 0
expect failure poll events worker0 comm_est timeout 1ms
post write qp0 mr0:8 mr1
expect failure poll cq0 from qp1
listen l worker1 reject data no
modify qp0 reset
connect address qp0 192.0.2.2 nowait
expect failure poll cm qp0 established
connect address qp0 192.0.2.2 nowait
expect failure poll cm qp0 failed cause no_listener
connect address qp0 192.0.2.2 nowait
expect failure poll cm qp0 failed reason 8
connect address qp0 192.0.2.2 nowait
expect failure poll cm qp0 failed data none
END

run 1 <<<'post write qp0 mr0:8 mr1 lkey 1'
has err "<stdin>:1: at the end of the script," "LOC_PROT_ERR"

# The end of a script waits for what is in flight.
run 1 --service <<<'post write qp0 mr0:8 mr1 rkey 1'
has err "at the end of the script," "REM_ACCESS_ERR"
run 0 --service <<<'post write qp0 mr0 mr1 repeat 8'
run 1 <<<$'inject loss worker0 100%\npost write qp0 mr0:8 mr1'
has err "RETRY_EXC_ERR"
run 1 <<'END'
modify qp0 sqd
modify qp0 ack-timeout 12 retries 0
modify qp0 rts
inject loss worker0 100%
post write qp0 mr0:8 mr1 unsignaled
END
has err "RETRY_EXC_ERR"
run 1 <<<'post send qp0 mr0:8 repeat 3'
has err "request id 1 and 2 more on qp0 did not finish: waited"
run 1 <<<$'pause worker0\npost write qp0 mr0:8 mr1'
has err "request id 1 on qp0 did not finish: worker0 is paused"
run 1 <<<$'pause worker1\nstart traffic qp0\nsleep 10ms'
has err "traffic on qp0 cannot finish while worker1 is paused"

# An attempt that fails is a failure of the script unless it is named.
attempt='modify qp0 reset\nconnect address qp0 192.0.2.2 nowait'
for ending in 'poll cm worker0' 'destroy qp0' 'destroy all'; do
    fails "$attempt\nwait worker worker0\n$ending" "bad:4: qp0: FAILED NO_LISTENER"
done
run 1 <<<'lookup worker0 192.0.2.77 timeout 50ms nowait'
has err "at the end of the script, worker0: FAILED NO_NEIGHBOUR"

# Giving up a QP's requests hides no failure, and is not one.
for ending in 'destroy all' 'destroy qp0' 'modify qp0 reset'; do
    fails "post write qp0 mr0:8 mr1 rkey 1\n$ending" "bad:2:" "REM_ACCESS_ERR"
    run 1 --service <<<$'post write qp0 mr0:8 mr1 rkey 1\ncheck state qp0 err within 30\n'"$ending"
    has err "<stdin>:3:" "REM_ACCESS_ERR"
    run 0 <<<$'post send qp0 mr0:8\n'"$ending"
    run 0 <<<$'post send qp0 mr0:8\nmodify qp0 err\n'"$ending"
done
run 0 <<'END'
create qp other worker0 pd0 cq0
post write qp0 mr0:8 mr1 rkey 1
destroy other
poll cq0 status rem_access_err
END

run 1 --script absent
has err "cannot open absent: No such file"
run 2 --script
has err "'--script' needs a value"
run 2 --ECHO --Queues=Many
has err "--queues is 'Many'"
run 2 --echo --scrpit x
has err "'--scrpit' is not an option"
run 2 --scrpit x
has err "taken as EAL's options: --scrpit x"
[[ ! -s out ]] || die "EAL's usage buries the message"
run 0 -h --
has out "--no-huge"
run 2 -l 0 --script x
has err "put '--' before '--script'"
run 2 --queues 17
has err "--queues is '17', and must be from 1 to 16"
run 2 --fed --service
has err "--fed needs inline engines"
run 1 --device roce,port=0 </dev/null
has err "ip"

mkfifo commands
"$program" --script commands >out &
exec 3>commands
printf 'start traffic qp0\necho started\n' >&3
await out started
kill -TERM $!
wait $! && status=0 || status=$?
((status == 143)) || die "exited with $status on SIGTERM"
