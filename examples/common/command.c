/* SPDX-License-Identifier: BSD-3-Clause */
#include "command.h"

#include <rte_debug.h>
#include <rte_eal.h>
#include <rte_errno.h>

#include <ctype.h>
#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MAX_OPTIONS = 16,
    FIRST_LONG_OPTION = 256, /* getopt's value for it: past those of the letters. */
};

static const char *program;
static int eal_argc;
static char **eal_argv;
static atomic_bool interrupted; /* It orders nothing. */

/* NOLINTBEGIN(concurrency-mt-unsafe): only the main thread parses, and exits. */

__attribute__((format(printf, 1, 0))) static void complain(const char *format, va_list arguments)
{
    fprintf(stderr, "%s: ", program);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void example_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    _Exit(EXIT_FAILURE);
}

void example_refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try '%s --help'.\n", program);
    _Exit(2);
}

int example_check(int result)
{
    if (result < 0) {
        example_fail("%s", rdmadev_last_error());
    }
    return result;
}

static void note_interrupt(int number)
{
    (void)number;
    atomic_store_explicit(&interrupted, true, memory_order_relaxed);
}

bool example_interrupted(void)
{
    return atomic_load_explicit(&interrupted, memory_order_relaxed);
}

double example_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void store(const struct example_option *option, const char *text)
{
    char *rest = NULL;
    if (option->flag != NULL) {
        *option->flag = true;
    } else if (option->text != NULL) {
        *option->text = text;
    } else if (option->fraction != NULL) {
        const double value = strtod(text, &rest);
        const bool percent = *rest == '%';
        *option->fraction = percent ? value / 100 : value;
        if (rest == text || rest[percent] != '\0' ||
            !(*option->fraction >= 0 && *option->fraction <= 1)) {
            example_refuse("%s is '%s', and must be from 0 to 1, or from 0%% to 100%%",
                           option->name, text);
        }
    } else {
        const double digits = (double)strtoull(text, &rest, 10);
        const bool kilo = tolower((unsigned char)*rest) == 'k';
        const double value = kilo ? digits * 1024 : digits;
        if (!isdigit((unsigned char)*text) || rest[kilo] != '\0' || value < option->least ||
            value > option->most) {
            example_refuse("%s is '%s', and must be a number from %u to %u", option->name, text,
                           option->least, option->most);
        }
        *option->number = (uint32_t)value;
    }
}

/** A table of options, as getopt_long() wants it. */
struct grammar {
    char letters[2 * MAX_OPTIONS + 3];
    struct option words[MAX_OPTIONS + 2];
    const struct example_option *by_value[FIRST_LONG_OPTION + MAX_OPTIONS + 1];
};

static void describe(const struct example_option *options, struct grammar *grammar)
{
    *grammar = (struct grammar){.letters = ":h", .words = {{"help", no_argument, NULL, 'h'}}};
    char *letter = strchr(grammar->letters, '\0');
    int words = 1;
    for (const struct example_option *option = options; option->name != NULL; option++) {
        RTE_VERIFY(option - options < MAX_OPTIONS);
        const int takes = option->flag != NULL ? no_argument : required_argument;
        int value = (unsigned char)option->name[1];
        if (value == '-') {
            value = FIRST_LONG_OPTION + words;
            grammar->words[words++] = (struct option){option->name + 2, takes, NULL, value};
        } else {
            *letter++ = (char)value;
            if (takes == required_argument) {
                *letter++ = ':';
            }
        }
        grammar->by_value[value] = option;
    }
}

/** Takes a long option's name in any case. */
static int next_option(int argc, char **argv, const struct grammar *grammar)
{
    if (optind < argc && strncmp(argv[optind], "--", 2) == 0) {
        for (char *each = argv[optind]; *each != '\0' && *each != '='; each++) {
            *each = (char)tolower((unsigned char)*each);
        }
    }
    return getopt_long(argc, argv, grammar->letters, grammar->words, NULL);
}

void example_parse(int argc, char **argv, const char *usage, const struct example_option *options)
{
    const char *slash = strrchr(argv[0], '/');
    program = slash != NULL ? slash + 1 : argv[0];
    setvbuf(stdout, NULL, _IOLBF, 0);
    const struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);

    /* getopt skips the first word, which is the program's name or else the "--" after EAL's. */
    eal_argv = argv;
    for (int i = 1; i < argc && eal_argc == 0; i++) {
        eal_argc = strcmp(argv[i], "--") == 0 ? i : 0;
    }
    argc -= eal_argc;
    argv += eal_argc;

    struct grammar grammar;
    describe(options, &grammar);
    for (int value; (value = next_option(argc, argv, &grammar)) >= 0;) {
        const char letter[] = {'-', (char)optopt, '\0'};
        const char *word = optopt > 0 && optopt < FIRST_LONG_OPTION ? letter : argv[optind - 1];
        switch (value) {
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        case ':':
            example_refuse("%s needs a value", word);
        case '?':
            example_refuse("%s is not an option of %s; EAL's go before '--'", word, program);
        default:
            store(grammar.by_value[value], optarg);
        }
    }
    if (optind < argc) {
        example_refuse("unexpected argument '%s'", argv[optind]);
    }
}

/* NOLINTEND(concurrency-mt-unsafe) */

void example_parse_end(int argc, char **argv, const char *usage,
                       const struct example_option *options, struct example_end *end)
{
    const char *address = NULL;
    uint32_t port = end->server.port;
    struct example_option all[MAX_OPTIONS + 1] = {
        {"--device", .text = &end->device},
        {"--listen", .flag = &end->listens},
        {"--connect", .text = &address},
        {"--port", .number = &port, .least = 1, .most = UINT16_MAX},
        {"--loss", .fraction = &end->loss},
    };
    for (size_t i = 0; i < MAX_OPTIONS && options->name != NULL; i++) {
        if (all[i].name == NULL) {
            all[i] = *options++;
        }
    }
    example_parse(argc, argv, usage, all);

    if (end->listens == (address != NULL)) {
        example_refuse("give either --listen or --connect");
    }
    if (end->device == NULL) {
        example_refuse("--device is missing");
    }
    end->server.port = (uint16_t)port;
    if (address != NULL && rdmadev_address_parse(address, end->server.port, &end->server) < 0) {
        example_refuse("--connect: %s", rdmadev_last_error());
    }
}

bool example_has_eal_options(void)
{
    return eal_argc > 1;
}

void example_start_eal(void)
{
    char *alone[] = {eal_argv[0],   "--no-pci",       "--no-huge",
                     "--no-shconf", "--no-telemetry", "--log-level=lib.eal:warning"};
    if ((example_has_eal_options() ? rte_eal_init(eal_argc, eal_argv)
                                   : rte_eal_init(RTE_DIM(alone), alone)) < 0) {
        example_fail("cannot start EAL: %s", rte_strerror(rte_errno));
    }
}
