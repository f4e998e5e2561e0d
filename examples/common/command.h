/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef EXAMPLE_COMMAND_H
#define EXAMPLE_COMMAND_H

/* What makes an example a command: its arguments, its signals and its exit status. */

#include <rdmadev.h>

RDMADEV_BEGIN_DECLS

/** Both print a line and exit, cleaning nothing up: with 1, or for a wrong command line with 2. */
__attribute__((noreturn, format(printf, 1, 2))) void example_fail(const char *format, ...);
__attribute__((noreturn, format(printf, 1, 2))) void example_refuse(const char *format, ...);

/** Gives the result of a call of rdmadev, unless that has failed. */
int example_check(int result);

/** Whether SIGINT or SIGTERM has come. A second of the same ends the program. */
bool example_interrupted(void);

/** Seconds since some moment in the past. */
double example_now(void);

/** It has one of the four pointers. */
struct example_option {
    const char *name; /**< Such as "--device" or "-p". */
    bool *flag;
    const char **text;
    double *fraction; /**< Given as 0.01 or as 1%. */
    uint32_t *number; /**< A final k multiplies it by 1024. */
    uint32_t least;
    uint32_t most;
};

/**
 * Reads "[EAL options --] options", and answers --help with @p usage. Call it first.
 *
 * @param options Ends with one that has no name.
 */
void example_parse(int argc, char **argv, const char *usage, const struct example_option *options);

/** The options of a program that is one end of a connection. */
struct example_end {
    const char *device;
    bool listens;
    struct rdmadev_address server; /**< Set its port to the default beforehand. */
    double loss;
};

#define EXAMPLE_END_USAGE                                                                          \
    "  --device SPEC      such as shm, roce,port=0,ip=192.0.2.1/24 or verbs,name=mlx5_0\n"         \
    "  --listen           wait for the other end\n"                                                \
    "  --connect ADDRESS  connect to it, at an IPv4 or IPv6 address\n"                             \
    "  --port NUMBER      the port that it listens on\n"                                           \
    "  --loss FRACTION    drop this share of the RDMA packets sent, such as 0.01 or 1%\n"

/** As example_parse(), with those options too. */
void example_parse_end(int argc, char **argv, const char *usage,
                       const struct example_option *options, struct example_end *end);

bool example_has_eal_options(void);

/** With the options that were given, or else with some that need no root, hugepages or NIC. */
void example_start_eal(void);

RDMADEV_END_DECLS

#endif
