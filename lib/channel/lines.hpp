// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "list.hpp"

namespace rdmadev::channel {

class Channel;
using Line = plumbing::List<Channel>;

/// All that lets a hub find the channels that need it without looking at the others.
struct Lines {
    Line due;             ///< They may have something to send, or may be over.
    Line watched;         ///< By the time of their next probe.
    Line draining;        ///< Their QPs have not given everything back yet.
    Line news;            ///< For the application.
    Line arrivals;        ///< Clients that it has yet to accept.
    bool wakeful = false; ///< There has been news, or a client, since the last wait.
};

} // namespace rdmadev::channel
