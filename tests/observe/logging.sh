#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: logging.sh TESTRDMA
# What the log says at each level, set from the console and by EAL's option.
source "$(dirname "$0")/../testrdma/common.sh"

cat >life.rdma <<'END'
modify qp0 reset
modify qp1 reset
connect address qp0 192.0.2.2 nowait
poll cm qp0 failed
listen server worker1 accept qp1
connect address qp0 192.0.2.2
poll cm qp1 established
start traffic qp0 count 20
wait traffic
set link dev0 down
poll events worker0 port_err
set link dev0 up
poll events worker0 port_active
post recv qp1 mr1:8
disconnect qp0
poll cm qp1 disconnected
END

lacks() {
    ! grep -F -- "$2" "$1" || die "'$2' should not be there"
}

run 0 --script life.rdma
[[ ! -s err ]] || die "nothing was wrong, and the log says:" "$(<err)"

run 0 < <(echo 'set log CM info' && cat life.rdma)
has err "cannot connect to 192.0.2.2:7471: nobody is listening" "request from 192.0.2.1:" \
    "QP 0x10: connected to 192.0.2.2:7471" "the peer closed it"
lacks err "the link is"

run 0 --no-pci --no-huge --no-shconf --no-telemetry -m 256 --log-level='lib.rdmadev.*:notice' \
    -- --script life.rdma
has err "the link is down" "the link is up" "nobody is listening"
lacks err "connected to"

run 1 <<<'set log absent info'
has err "no log type 'absent'" lib.rdmadev.cm lib.rdmadev.roce lib.rdmadev.verbs

# Both ends say why a QP has failed, and so does its dump, also with the engine on a service core.
run 0 --service <<<$'post write qp0 mr0:8 mr1 rkey 1\npoll cq0 status rem_access_err\ndump qp0'
has err "QP 0x10: a send has failed with REM_ACCESS_ERR" \
    "a request of the peer's has failed with LOC_ACCESS_ERR. Its rkey is not valid"
has out "QP 0x10 waits for reset: it is in ERR after REM_ACCESS_ERR"

# Each period lets 20 lines through, and says when it leaves out the rest.
for _ in {1..200}; do
    printf '%s\n' 'post write qp0 mr0:8 mr1 lkey 1' 'poll cq0 status loc_prot_err' \
        'modify qp0 reset' 'modify qp1 reset' 'connect qp0 qp1'
done >flood.rdma
started=$SECONDS
run 0 --script flood.rdma
has err "lib.rdmadev.roce leaves out further lines"
lines=$(grep -c LOC_PROT_ERR err)
((lines >= 20 && lines <= 20 * (1 + (SECONDS - started + 1) / 5))) || die "$lines lines got through"
